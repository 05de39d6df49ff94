"""compress.py MODEL OUT GROUP_SIZE [SEQUENCES.json]: llm-compressor's W4A16, with GPTQ if there are sequences."""

import json
import sys

from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier

model, out, group_size, *calibration = sys.argv[1:]
scheme = preset_name_to_scheme("W4A16", ["Linear"])
scheme.weights.group_size = int(group_size)
settings = {"config_groups": {"group_0": scheme}, "ignore": ["lm_head"]}
if calibration:
    with open(calibration[0]) as file:
        sequences = json.load(file)
    data = Dataset.from_dict({"input_ids": sequences, "attention_mask": [[1] * len(s) for s in sequences]})
    recipe = GPTQModifier(**settings)
    oneshot(model=model, recipe=recipe, dataset=data, num_calibration_samples=len(sequences), output_dir=out)
else:
    oneshot(model=model, recipe=QuantizationModifier(**settings), output_dir=out)
