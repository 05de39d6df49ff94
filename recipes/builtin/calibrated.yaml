version: 1
name: calibrated
description: Quantize with error feedback on the model's own answers, and fail if the result diverges too far.
params:
  trunk:
  type: nvfp4
  smooth: false
  tokens: 32768
  eval_tokens: 8192
  max_kl: 0.1
stages:
  - id: trunk
    convert: {from: "${trunk}"}
  - id: serving
    quantize: {from: trunk, type: "${type}", calibrate: true, smooth: "${smooth}", tokens: "${tokens}"}
    file: model-${type}.gguf
  - id: divergence
    eval: {model: serving, reference: trunk, tokens: "${eval_tokens}", max_kl: "${max_kl}"}
