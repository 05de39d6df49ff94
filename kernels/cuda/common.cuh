// What most kernels share: matrix views, reductions and activations.
#pragma once

#include "ptx.cuh"

// A View is a backend.Matrix.
struct View {
  float* data;
  int rows, cols, stride;

  DEVICE float* row(int r) const { return data + (int64_t)r * stride; }
};

// The first call of a short kernel: it lets launches overlap.
DEVICE void begin() {
  releaseNext();
  awaitPrevious();
}

DEVICE int laneIndex() { return threadIdx.x % 32; }
DEVICE int warpIndex() { return threadIdx.x / 32; }
DEVICE int ceilDiv(int a, int b) { return (a + b - 1) / b; }
DEVICE float negativeInfinity() { return __uint_as_float(0xff800000u); }

struct Sum {
  template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};

struct Max {
  DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  DEVICE uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// Reduces over each run of Width lanes, in a fixed order, and tells them all.
template <int Width = 32, class T, class Op>
DEVICE T warpReduce(T value, Op op) {
  UNROLL for (int distance = Width / 2; distance > 0; distance /= 2) value = op(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

// Reduces over the block, in an order that its size fixes, and tells all threads.
template <class T, class Op>
DEVICE T blockReduce(T value, Op op, T neutral) {
  SHARED T warps[32];
  value = warpReduce(value, op);
  __syncthreads();
  if (laneIndex() == 0) warps[warpIndex()] = value;
  __syncthreads();
  return warpReduce(laneIndex() < blockDim.x / 32 ? warps[laneIndex()] : neutral, op);
}

constexpr float log2e = 1.4426950408889634f;

DEVICE float fastExp(float x) { return fastExp2(x * log2e); }
DEVICE float sigmoid(float x) { return fastInverse(1.0f + fastExp(-x)); }
DEVICE float silu(float x) { return x * sigmoid(x); }

DEVICE float4 load4(const float* p) { return *(const float4*)p; }
DEVICE float4 splat4(float x) { return {x, x, x, x}; }
DEVICE float4 silu(float4 a) { return {silu(a.x), silu(a.y), silu(a.z), silu(a.w)}; }
DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
DEVICE float4 operator*(float4 a, float b) { return a * splat4(b); }
DEVICE float4 fma4(float4 a, float4 b, float4 c) {
  return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}
DEVICE float dot(float4 a, float4 b) { return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, a.x * b.x))); }

// The power of two that takes a magnitude into [2¹⁴, 2¹⁵), the top of F16's range.
// Operands are scaled by it row by row, so their own range does not matter.
struct Headroom {
  float up, down;

  DEVICE Headroom(float largest) {
    uint32_t exponent = min(max(__float_as_uint(largest) >> 23, 20u), 254u);
    up = __uint_as_float((268 - exponent) << 23);
    down = __uint_as_float((exponent - 14) << 23);
  }
};

// An unsigned integer that sorts as the float does, with NaN on top.
DEVICE uint32_t orderedKey(float x) {
  if (x != x) return ~0u;
  uint32_t bits = __float_as_uint(x + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float keyValue(uint32_t key) { return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key); }

// A rank is greater for a greater value, and then for a lower index.
DEVICE uint64_t rankOf(float x, int index) { return (uint64_t)orderedKey(x) << 32 | ~(uint32_t)index; }
DEVICE int rankIndex(uint64_t rank) { return ~(uint32_t)rank; }
DEVICE float rankValue(uint64_t rank) { return keyValue(rank >> 32); }
