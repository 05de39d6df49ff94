// Products with NVFP4 and MXFP4 weights.
#include "matmul.cuh"

PRODUCT_KERNELS(Float4)
