// Products with F32, F16 and BF16 weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Dense)
