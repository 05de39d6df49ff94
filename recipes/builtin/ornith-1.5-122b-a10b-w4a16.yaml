version: 1
name: ornith-1.5-122b-a10b-w4a16
description: Ornith 1.5 122B-A10B for vLLM, with routed experts in INT4, DeltaNet in INT8 and the rest in BF16, and its divergence from BF16.
engine: vllm
params:
  trunk: hf:ornith-ai/Ornith-1.5-122B-A10B
  gpus: 4             # that share the model; plan estimates the memory of each
  context: 262144     # the tokens of one sequence, for that estimate
  calibrate: false    # true rounds with error feedback
  kv_cache: false     # true adds calibrated FP8 scales for the KV cache
  text: ""            # to measure divergence on; without it, the model answers prompts, as Q4_K_M in 75 GB
stages:
  - id: serving
    export:
      from: "${trunk}"
      type: bf16
      rules: ['mlp\.experts\.=int4', 'linear_attn\.=int8']
      gpus: "${gpus}"
      serve_context: "${context}"
      calibrate: "${calibrate}"
      kv_cache: "${kv_cache}"
    file: .
  - id: divergence
    eval: {model: serving, reference: "${trunk}", text: "${text}"}
