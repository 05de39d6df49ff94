version: 1
name: demo
description: Graft a head onto a tiny built-in model, then make its trunk, ranks and masked draft. Runs offline.
params:
  trunk: builtin:tiny-tuned
  donor: builtin:tiny-base
  prompts: [builtin:mixed]
  top: 512
  tokens: 16384
stages:
  - id: trunk
    convert: {from: "${trunk}"}
  - id: grafted
    graft: {onto: trunk, donor: "${donor}"}
  - id: serving
    quantize: {from: grafted, type: nvfp4, embeddings: q5_k, output: q5_k}
    file: demo-NVFP4-Q5K-mtp.gguf
  - id: ranks
    ranks: {model: serving, prompts: "${prompts}", top: "${top}", tokens: "${tokens}"}
    file: demo-ranks-${top}.gguf
  - id: draft
    draft: {from: serving, ranks: ranks, head: nvfp4, block: q4_k_m}
    file: mtp-demo-NVFP4-frspec-${top}.gguf
  - id: exact
    gate: {model: serving, draft: draft}
