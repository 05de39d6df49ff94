"""Prints the seconds that Hugging Face's tokenizers takes to load and to encode.

usage: speed.py TOKENIZER_JSON TEXT
"""

import sys
import timeit
from pathlib import Path

from tokenizers import Tokenizer

text = Path(sys.argv[2]).read_text()
tokenizer = Tokenizer.from_file(sys.argv[1])
for step in (lambda: Tokenizer.from_file(sys.argv[1]), lambda: tokenizer.encode(text)):
    print(min(timeit.repeat(step, number=1, repeat=3)))
