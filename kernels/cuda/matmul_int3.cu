// Products with Q2_K and Q3_K weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Integer<3, 16, true>)
