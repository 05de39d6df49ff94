// Products with IQ4_NL and IQ4_XS weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Table4)
