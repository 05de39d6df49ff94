// Attention for heads of 128 values.
#include "attention.cuh"

ATTENTION_KERNELS(128)
