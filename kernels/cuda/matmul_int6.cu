// Products with Q6_K weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Integer<6, 16, false>)
