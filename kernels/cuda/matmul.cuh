// The three product kernels of one form of weights.
#pragma once

#include "thin.cuh"
#include "wide.cuh"

#define PRODUCT_KERNELS(...) \
  WIDE_KERNELS(__VA_ARGS__)  \
  KERNEL(256, __VA_ARGS__::words > 17 ? 3 : 4) thin(const Product p) { ThinProduct<__VA_ARGS__>{p}.run(); }
