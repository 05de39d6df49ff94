version: 1
name: nvfp4
description: Make an NVFP4 trunk and its token ranks, for a model with no MTP head.
params:
  trunk:                    # required: a checkpoint or a GGUF
  name: model               # starts the names of the files
  prompts: [builtin:mixed]
  top: 32768
  tokens: 0                 # to generate for the ranks; 0 follows top and the device
  no_tensor_scales: false
  split_max_size: 0
stages:
  - id: trunk
    convert: {from: "${trunk}"}
  - id: statistics
    calibrate: {model: trunk}
    file: ${name}-imatrix.gguf
  - id: serving
    quantize: {from: trunk, type: nvfp4, embeddings: q5_k, output: q5_k, imatrix: statistics, no_tensor_scales: "${no_tensor_scales}"}
    file: ${name}-NVFP4-Q5K.gguf
    split_max_size: ${split_max_size}
  - id: ranks
    ranks: {model: serving, prompts: "${prompts}", top: "${top}", tokens: "${tokens}"}
    file: ${name}-ranks-${top}.gguf
