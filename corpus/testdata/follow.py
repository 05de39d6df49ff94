"""Prints transformers' ids for chats, and how it rates ingot's greedy answers.

usage: follow.py MODEL QUESTIONS

A gap is how far one of ingot's tokens is below transformers' greedy choice.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
questions = json.loads(Path(sys.argv[2]).read_text())


def gaps(record):
    logits = model(torch.tensor([record["prompt"] + record["output"]])).logits[0]
    logits = logits[len(record["prompt"]) - 1 : -1]
    chosen = logits.gather(1, torch.tensor(record["output"])[:, None])[:, 0]
    return (logits.max(1).values - chosen).tolist()


ids = [
    tokenizer.apply_chat_template(
        chat["messages"], tools=chat.get("tools"), add_generation_prompt=True, return_dict=False
    )
    for chat in questions["chats"]
]
with torch.no_grad():
    json.dump({"ids": ids, "gaps": [gaps(r) for r in questions["records"]]}, sys.stdout)
