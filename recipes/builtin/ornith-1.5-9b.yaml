version: 1
name: ornith-1.5-9b
description: Ornith 1.5 9B in NVFP4 with Qwen3.5-9B's MTP head, its token ranks and a masked draft.
params:
  trunk: hf:ornith-ai/Ornith-1.5-9B
  donor: hf:Qwen/Qwen3.5-9B
  prompts: [builtin:mixed]
  top: 32768
  tokens: 0                 # to generate for the ranks; 0 follows top and the device
  no_tensor_scales: false   # true gives the layout of the published file
stages:
  - id: trunk
    convert: {from: "${trunk}"}
  - id: grafted
    graft: {onto: trunk, donor: "${donor}"}
  - id: serving
    quantize: {from: grafted, type: nvfp4, embeddings: q5_k, output: q5_k, no_tensor_scales: "${no_tensor_scales}"}
    file: Ornith-1.5-9B-NVFP4-Q5K-mtp.gguf
  - id: ranks
    ranks: {model: serving, prompts: "${prompts}", top: "${top}", tokens: "${tokens}"}
    file: ornith15-9b-ranks-${top}.gguf
  - id: draft
    draft: {from: serving, ranks: ranks, head: nvfp4, block: q4_k_m, no_tensor_scales: "${no_tensor_scales}"}
    file: mtp-Ornith-1.5-9B-NVFP4-frspec-${top}.gguf
  - id: exact
    gate: {model: serving, draft: draft}
