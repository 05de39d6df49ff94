version: 1
name: nvfp4-mtp
description: Graft a donor's MTP head, then make an NVFP4 trunk, its token ranks and a masked draft.
params:
  trunk:                    # required: a checkpoint or a GGUF
  donor:                    # required: where the head comes from, which may be the trunk itself
  name: model               # starts the names of the files
  prompts: [builtin:mixed]
  top: 32768
  tokens: 0                 # to generate for the ranks; 0 follows top and the device
  no_tensor_scales: false
  split_max_size: 0
stages:
  - id: trunk
    convert: {from: "${trunk}"}
  - id: grafted
    graft: {onto: trunk, donor: "${donor}"}
  - id: statistics
    calibrate: {model: grafted}
    file: ${name}-imatrix.gguf
  - id: serving
    quantize: {from: grafted, type: nvfp4, embeddings: q5_k, output: q5_k, imatrix: statistics, no_tensor_scales: "${no_tensor_scales}"}
    file: ${name}-NVFP4-Q5K-mtp.gguf
    split_max_size: ${split_max_size}
  - id: ranks
    ranks: {model: serving, prompts: "${prompts}", top: "${top}", tokens: "${tokens}"}
    file: ${name}-ranks-${top}.gguf
  - id: draft
    draft: {from: serving, ranks: ranks, head: nvfp4, block: q4_k_m, no_tensor_scales: "${no_tensor_scales}"}
    file: mtp-${name}-NVFP4-frspec-${top}.gguf
  - id: exact
    gate: {model: serving, draft: draft}
