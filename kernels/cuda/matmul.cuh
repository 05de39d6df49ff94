// The three product kernels of one form of weights.
#pragma once

#include "thin.cuh"
#include "wide.cuh"

#define PRODUCT_KERNELS(...)                                                                                        \
  KERNEL(256, __VA_ARGS__::words > 17 ? 3 : 4) thin(const Product p) { ThinProduct<__VA_ARGS__>{p}.run(); }         \
  KERNEL(288, 2) medium(const Product p) { WideProduct<__VA_ARGS__, 32>{p}.run(); }                                 \
  KERNEL(HOPPER ? 384 : 288, 1) wide(const Product p) { WideProduct<__VA_ARGS__, HOPPER ? 128 : 64>{p}.run(); }
