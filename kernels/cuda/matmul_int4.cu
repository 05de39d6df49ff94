// Products with Q4_0, Q4_1 and Q4_K weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Integer<4, 32, true>)
