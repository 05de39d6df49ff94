"""Answers a JSON file of questions with transformers and llama.cpp's converter.

usage: reference.py LLAMA_CPP QUESTIONS

It first rebuilds Llama 2's tokenizer files from the vocabulary in llama.cpp's
tree, and writes vocabulary.gguf into each folder under "convert".
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from unittest import mock

source, questions = Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
sys.path[:0] = [str(source), str(source / "gguf-py")]

import convert_hf_to_gguf  # noqa: E402
from sentencepiece import sentencepiece_model_pb2  # noqa: E402
from transformers import LlamaTokenizer, PreTrainedTokenizerFast  # noqa: E402
from transformers.utils import chat_template_utils  # noqa: E402


def write_llama2(folder, pieces):
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = True
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.remove_extra_whitespaces = False
    for piece, score, kind in zip(*pieces, strict=True):
        model.pieces.add(piece=piece, score=score, type=kind)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)


def render(tokenizer, template, chat):
    options = {} if chat.get("thinking") is None else {"enable_thinking": chat["thinking"]}
    try:
        return tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            chat_template=template,
            add_generation_prompt=True,
            return_dict=False,
            **options,
        )
    except Exception:  # Some templates refuse tools or system turns.
        return None


write_llama2(Path(questions["llama2"]), questions["pieces"])
for folder in questions["convert"]:
    sys.argv[1:] = [folder, "--vocab-only", "--outfile", folder + "/vocabulary.gguf"]
    convert_hf_to_gguf.main()

# This class follows tokenizer.json. GPT2Tokenizer drops SmolLM2's rule for digits.
tokenizers = [PreTrainedTokenizerFast.from_pretrained(d) for d in questions["encode"]]
with mock.patch.object(chat_template_utils, "datetime") as clock:
    clock.now.return_value = datetime(2026, 1, 15, 12)
    chats = [
        [render(tokenizers[0], template, chat) for chat in questions["chats"]]
        for template in questions["templates"]
    ]
ids = [tokenizer(questions["texts"])["input_ids"] for tokenizer in tokenizers]
json.dump({"ids": ids, "chats": chats}, sys.stdout)
