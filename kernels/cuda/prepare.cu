// Applies a backend.Input's step, and writes rows as the product kernels read them.
#include "forms.cuh"

struct Input {
  View x, norm, up;
  float epsilon;
};

// Four values after the step, but for the norm's divisor. Adds their squares before it.
DEVICE float4 stepValues(const Input& in, int row, int col, float& squares) {
  float4 x = load4(in.x.row(row) + col);
  squares += dot(x, x);
  if (in.norm.data) return x * load4(in.norm.data + col);
  return in.up.data ? silu(x) * load4(in.up.row(row) + col) : x;
}

DEVICE float normFactor(const Input& in, float squares) {
  return in.norm.data ? rsqrtf(blockReduce(squares, Sum(), 0.0f) / in.x.cols + in.epsilon) : 1;
}

// Block x writes row x / repeats to slot slotOf[x], or x. With slots, the output is
// panels of that many swizzled rows, for the wide kernel. Without, it is whole rows.
KERNEL(1024) prepare(const Input in, uint32_t* inputs, float* scales, const int* slotOf, int repeats, int slots) {
  constexpr int kept = 4;
  if (threadIdx.x == 0 && blockIdx.x == 0 && in.norm.data) prefetch(in.norm.data, 4 * in.x.cols);
  begin();
  int row = blockIdx.x / repeats, slot = slotOf ? slotOf[blockIdx.x] : blockIdx.x;
  int stride = 4 * blockDim.x, start = 4 * threadIdx.x, padded = ceilDiv(in.x.cols, stepCols) * stepCols;
  float squares = 0, largest = 0;
  auto measure = [&](float4 v) { largest = fmaxf(fmaxf(largest, fmaxf(fabsf(v.x), fabsf(v.y))), fmaxf(fabsf(v.z), fabsf(v.w))); };

  // All loads start before any is used.
  float4 values[kept], others[kept];
  const float* other = in.norm.data ? in.norm.data : in.up.data ? in.up.row(row) : nullptr;
  UNROLL for (int i = 0; i < kept; i++) {
    int col = start + i * stride;
    values[i] = col < in.x.cols ? load4(in.x.row(row) + col) : splat4(0);
    others[i] = col < in.x.cols && other ? load4(other + col) : splat4(1);
  }
  UNROLL for (int i = 0; i < kept; i++) {
    squares += dot(values[i], values[i]);
    measure(values[i] = (in.up.data ? silu(values[i]) : values[i]) * others[i]);
  }
#pragma unroll 1
  for (int col = start + kept * stride; col < in.x.cols; col += stride) measure(stepValues(in, row, col, squares));
  Headroom headroom(blockReduce(largest, Max(), 0.0f));

  auto write = [&](int col, float4 v) {
    int step = col / stepCols, lane = col / 32 % 4, panel = col / 16 % 2;
    v = v * headroom.up;
    UNROLL for (int i = 0; i < 2; i++) {
      int chunk = col / 4 % 4 + 4 * i;
      int64_t at = slots ? ((int64_t)(2 * step + panel) * slots + slot) * 32 + (chunk ^ slot % 8) * 4 + lane
                         : ((int64_t)slot * padded + step * stepCols) / 2 + (2 * panel + i) * 16 + lane * 4 + chunk % 4;
      inputs[at] = i ? packHalves(v.z, v.w) : packHalves(v.x, v.y);
    }
  };
  UNROLL for (int i = 0; i < kept; i++)
    if (start + i * stride < padded) write(start + i * stride, values[i]);
  float unused = 0;
#pragma unroll 1
  for (int col = start + kept * stride; col < padded; col += stride)
    write(col, col < in.x.cols ? stepValues(in, row, col, unused) : splat4(0));
  float factor = normFactor(in, squares);
  if (threadIdx.x == 0) scales[slot] = headroom.down * factor;
}

// Block x writes row x. It takes rows of any length and alignment.
KERNEL(1024) evaluate(const View dst, const Input in) {
  begin();
  const float* x = in.x.row(blockIdx.x);
  float squares = 0;
  if (in.norm.data)
    for (int col = threadIdx.x; col < in.x.cols; col += blockDim.x) squares = fmaf(x[col], x[col], squares);
  float factor = normFactor(in, squares);
  for (int col = threadIdx.x; col < in.x.cols; col += blockDim.x)
    dst.row(blockIdx.x)[col] = in.norm.data ? x[col] * factor * in.norm.data[col]
                               : in.up.data ? silu(x[col]) * in.up.row(blockIdx.x)[col]
                                            : x[col];
}

// Block x sets row to[x] of dst to row from[x] of src, or to zeros for -1.
KERNEL(256) copy(const View dst, const int* to, const View src, const int* from) {
  begin();
  int source = from ? from[blockIdx.x] : blockIdx.x;
  float* row = dst.row(to ? to[blockIdx.x] : blockIdx.x);
  for (int col = blockIdx.y * blockDim.x + threadIdx.x; col < dst.cols; col += gridDim.y * blockDim.x)
    row[col] = source < 0 ? 0 : src.row(source)[col];
}
