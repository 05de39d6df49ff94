version: 1
name: demo
description: Graft tiny-base's MTP head onto tiny-tuned, then make the trunk, ranks and masked draft. Runs offline.
params:
  trunk: builtin:tiny-tuned
stages:
  - id: trunk
    convert: {from: "${trunk}"}
    file: tiny-tuned.gguf
