// Attention for heads of 256 values.
#include "attention.cuh"

ATTENTION_KERNELS(256)
