version: 1
name: ornith-1.5-35b-a3b
description: Ornith 1.5 35B-A3B in NVFP4 with its MTP head trained on its own answers, its token ranks and a masked draft.
params:
  trunk: hf:ornith-ai/Ornith-1.5-35B-A3B   # or the BF16 GGUF release
  prompts: [builtin:mixed]
  top: 32768
  tokens: 1000000           # to generate for training and the ranks
  no_tensor_scales: false   # true gives the layout of the published file
stages:
  - id: trunk
    convert: {from: "${trunk}"}
  - id: untrained
    quantize: {from: trunk, type: nvfp4, embeddings: q5_k, output: q5_k, no_tensor_scales: "${no_tensor_scales}"}
  - id: answers
    corpus: {model: untrained, prompts: "${prompts}", tokens: "${tokens}", temperature: 0.6, top_p: 0.95, top_k: 20}
    file: ornith15-35b-corpus.jsonl
  - id: head
    train: {model: trunk, trunk: untrained, corpus: [answers]}
    file: ornith15-35b-mtp.safetensors
  - id: grafted
    graft: {onto: trunk, donor: head}
  - id: serving
    quantize: {from: grafted, type: nvfp4, embeddings: q5_k, output: q5_k, no_tensor_scales: "${no_tensor_scales}"}
    file: Ornith-1.5-35B-A3B-NVFP4-Q5K-mtp.gguf
  - id: ranks
    ranks: {model: serving, corpus: [answers], top: "${top}"}
    file: ornith15-35b-ranks-${top}.gguf
  - id: draft
    draft: {from: serving, ranks: ranks, head: nvfp4, block: q4_k_m, no_tensor_scales: "${no_tensor_scales}"}
    file: mtp-Ornith-1.5-35B-A3B-NVFP4-frspec-${top}.gguf
  - id: exact
    gate: {model: serving, draft: draft}
