version: 1
name: sample
description: A recipe of format version 1.
engine: llama.cpp
params:
  trunk: builtin:tiny-tuned
  type: nvfp4
stages:
  - id: trunk
    convert: {from: "${trunk}"}
  - id: grafted
    graft:
      onto: trunk
      donor: {source: "builtin:tiny-base"}
  - id: serving
    quantize: {from: grafted, type: "${type}", embeddings: q5_k, output: q5_k}
    metadata: {general.name: Sample, general.sampling.temp: 1.0, general.tags: [a, b]}
  - id: draft
    draft: {from: serving}
    file: draft-${type}.gguf
    split_max_size: 1MB
