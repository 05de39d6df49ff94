// General products of float matrices: both are packed as BF16 for the wide kernel.
// For precision, each step becomes three, which multiply the values' leading and
// trailing parts: high·high, high·low and low·high.
#include "wide.cuh"

WIDE_KERNELS(Dense<true>)

// Block (x, y) packs step y of 32 rows of src, or of its transpose. They are the
// product's inputs, or else its weights.
KERNEL(256) pack(uint32_t* dst, const View src, int transposed, int terms, int isInputs) {
  constexpr int rows = 32, pitch = stepCols + 1;
  SHARED float values[rows * pitch];
  int slots = isInputs ? gridDim.x * rows : 0;
  begin();
  UNROLL for (int i = 0; i < rows * stepCols / 256; i++) {
    int at = threadIdx.x + 256 * i, row = transposed ? at % rows : at / stepCols, col = transposed ? at / rows : at % stepCols;
    int r = blockIdx.x * rows + row, c = blockIdx.y * stepCols + col, srcRow = transposed ? c : r, srcCol = transposed ? r : c;
    values[row * pitch + col] = srcRow < src.rows && srcCol < src.cols ? src.row(srcRow)[srcCol] : 0;
  }
  __syncthreads();

  // A thread makes 16 bytes at a time.
  for (int at = threadIdx.x; at < rows * stepCols / 8; at += 256) {
    int lane = at % 32, part = at / 32 % 8, half = at / 256, row = at / 8 % rows, chunk = at % 8;
    uint32_t high[4], low[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const float* pair = slots ? values + row * pitch + 64 * half + 8 * chunk + 2 * i
                                : values + (tileRows * half + lane / 4 + i % 2 * 8) * pitch + 16 * part + i / 2 * 8 + lane % 4 * 2;
      high[i] = packBrains(pair[0], pair[1]);
      low[i] = packBrains(pair[0] - __uint_as_float(high[i] << 16), pair[1] - __uint_as_float(high[i] & 0xffff0000));
    }
    for (int term = 0; term < terms; term++) {
      int step = blockIdx.y * terms + term;
      int64_t word = slots ? ((int64_t)(2 * step + half) * slots + blockIdx.x * rows + row) * 32 + (chunk ^ row % 8) * 4
                           : tileOffset(2 * blockIdx.x + half, step, gridDim.y * terms, 32) + wordIndex(4 * part, 32, lane);
      *(uint4*)(dst + word) = term == (slots ? 1 : 2) ? uint4{low[0], low[1], low[2], low[3]} : uint4{high[0], high[1], high[2], high[3]};
    }
  }
}

// Block x multiplies row x. A factor of 0 clears it whatever it held.
KERNEL(256) scale(const View m, float factor) {
  begin();
  for (int col = threadIdx.x; col < m.cols; col += blockDim.x) m.row(blockIdx.x)[col] = factor == 0 ? 0 : factor * m.row(blockIdx.x)[col];
}
