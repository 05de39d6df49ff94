"""For each KEY OURS THEIRS: verifies ingot's signature of OURS, and signs THEIRS."""

import pathlib
import sys

from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1 import provenance_pb2
from in_toto_attestation.v1 import statement, statement_pb2
from model_signing import _cli


def model_signing(*arguments):
    """Runs the command line in this process, and returns its exit code."""
    try:
        _cli.main([str(argument) for argument in arguments])
    except SystemExit as ended:
        return ended.code
    return 0


def check_statement(path):
    """Parsing refuses any field that in-toto or SLSA does not define."""
    parsed = json_format.Parse(path.read_text(), statement_pb2.Statement())
    statement.Statement.copy_from_pb(parsed).validate()
    predicate = json_format.MessageToDict(parsed.predicate)
    provenance = json_format.ParseDict(predicate, provenance_pb2.Provenance())
    assert provenance.build_definition.resolved_dependencies


paths = [pathlib.Path(argument) for argument in sys.argv[1:]]
for key, ours, theirs in zip(paths[::3], paths[1::3], paths[2::3], strict=True):
    verify = ["verify", "key", ours, "--signature", ours / "model.sig"]
    verify += ["--public_key", f"{key}.pub"]
    assert model_signing(*verify) == 0
    (ours / "a.b").write_text("changed")
    assert model_signing(*verify) != 0
    check_statement(ours / "provenance.intoto.json")

    sign = ["sign", "key", "--private_key", key, "--signature"]
    assert model_signing(*sign, theirs / "model.sig", theirs) == 0
    assert model_signing(*sign, theirs / "a.b.sig", theirs / "a.b") == 0
