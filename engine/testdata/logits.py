"""logits.py STEPS FOLDER...: saves transformers' float32 logits for the last STEPS of each checkpoint's tokens.json."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

for folder in map(Path, sys.argv[2:]):
    model, loading = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if loading["missing_keys"]:
        sys.exit(f"{folder} lacks {loading['missing_keys']}")
    tokens = torch.tensor([json.loads((folder / "tokens.json").read_text())])
    with torch.no_grad():
        logits = model(tokens, logits_to_keep=int(sys.argv[1]), use_cache=False).logits
    (folder / "logits.json").write_text(json.dumps(logits.flatten().tolist()))
