// Products with Q5_0, Q5_1 and Q5_K weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Integer<5, 32, true>)
