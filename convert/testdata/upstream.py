"""Runs llama.cpp's converter on checkpoints whose tokenizers it has never seen.

usage: upstream.py LLAMA_CPP PRE_TOKENIZER CONVERTER_ARGUMENTS... [--then PRE_TOKENIZER ...]

The converter knows tokenizers by fingerprint, so PRE_TOKENIZER names the split
rule for it. Jobs joined by --then share one start of Python and torch.
"""

import itertools
import sys

source, *arguments = sys.argv[1:]
sys.path[:0] = [source, source + "/gguf-py"]

import convert_hf_to_gguf  # noqa: E402
from conversion.base import ModelBase, ModelType, TextModel  # noqa: E402

for is_separator, job in itertools.groupby(arguments, lambda word: word == "--then"):
    if not is_separator:
        pre, *sys.argv[1:] = job
        TextModel.get_vocab_base_pre = lambda self, tokenizer, pre=pre: pre
        convert_hf_to_gguf.main()
        # The converter keeps this flag on its classes, where the next job would see it.
        for model_class in ModelBase._model_classes[ModelType.TEXT].values():
            model_class.no_mtp = False
