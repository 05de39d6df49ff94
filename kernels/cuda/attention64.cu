// Attention for heads of 64 values.
#include "attention.cuh"

ATTENTION_KERNELS(64)
