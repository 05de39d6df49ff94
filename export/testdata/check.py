"""Checks exports with compressed-tensors and transformers.

Each argument is a folder that holds "packed", an export, and "ours", its values as
ingot reads them. Prints one JSON line for each.
"""

import glob
import json
import re
import sys

import torch
from compressed_tensors import QuantizationConfig
from compressed_tensors.compressors import BaseCompressor
from safetensors import safe_open
from transformers import AutoModelForCausalLM, AutoTokenizer


def open_tensors(folder):
    files = [safe_open(path, "pt") for path in glob.glob(f"{folder}/*.safetensors")]
    return {name: file for file in files for name in file.keys()}


def scheme_of(module, config):
    (scheme,) = (s for s in config.config_groups.values() if any(re.match(t[3:], module) for t in s.targets))
    return scheme


def compare(folder, config):
    """Returns the number of decoded tensors, and the names of those that differ."""
    packed, decoded, different = open_tensors(f"{folder}/packed"), 0, []
    for name, file in open_tensors(f"{folder}/ours").items():
        module, tolerance = name.removesuffix(".weight"), 0
        if name in packed:
            theirs = packed[name].get_tensor(name)
        else:
            scheme = scheme_of(module, config)
            parts = {key[len(module) + 1 :]: f.get_tensor(key) for key, f in packed.items() if key.startswith(name)}
            theirs = BaseCompressor.get_value_from_registry(scheme.format).decompress(parts, scheme)["weight"]
            decoded += 1
            if scheme.weights.type == "float":
                # The library rounds NVFP4's two scales to BF16 on the way.
                tolerance = 2**-6
        if not torch.allclose(theirs.float(), file.get_tensor(name).float(), rtol=tolerance, atol=0):
            different.append(name)
    return decoded, different


def generate(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, info = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"] and not info["mismatched_keys"], info
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=10, do_sample=False)
    return tokenizer.decode(answer[0, prompt["input_ids"].shape[1] :])


for folder in sys.argv[1:]:
    with open(f"{folder}/packed/config.json") as file:
        fields = json.load(file)
    decoded, different = compare(folder, QuantizationConfig.model_validate(fields["quantization_config"]))
    # Experts get a tensor each, which transformers has to join again.
    text = generate(f"{folder}/packed" if fields["model_type"] == "llama" else f"{folder}/ours")
    print(json.dumps({"decoded": decoded, "different": different, "text": text}))
