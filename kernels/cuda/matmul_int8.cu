// Products with Q8_0 weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Integer<8, 32, false>)
