// General products of float matrices, on BF16 tensor cores.
//
// Operands are first packed as they lie, in swizzled blocks of 64×64 values, which
// tensor cores can read either way round. For precision, a second plane holds what
// rounding lost, and the product has three terms: low·high, high·low and high·high.
#include "ring.cuh"

constexpr int side = 64, blockBytes = side * side * 2, tileRows = 128;

DEVICE int chunkOffset(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

// What rounding two values to that pair lost.
DEVICE uint32_t lost(uint32_t pair, float low, float high) {
  return packBrains(low - __uint_as_float(pair << 16), high - __uint_as_float(pair & 0xffff0000));
}

// A matrix to pack into that many rows and columns of blocks.
struct Packing {
  View source;
  char* packed;
  int rows, cols;
};

// Each block of threads packs one block: first a's, then b's.
KERNEL(256) pack(const Packing a, const Packing b, int planes) {
  begin();
  const bool first = blockIdx.x < a.rows * a.cols;
  const Packing p = first ? a : b;
  const int block = first ? blockIdx.x : blockIdx.x - a.rows * a.cols;
  const int firstRow = block / p.cols * side + threadIdx.x / 16, col = block % p.cols * side + threadIdx.x % 16 * 4;
  const bool whole = col + 4 <= p.source.cols && p.source.stride % 4 == 0 && (uintptr_t)p.source.data % 16 == 0;
  float4 values[4];
  UNROLL for (int i = 0; i < 4; i++) {
    const float* at = p.source.row(firstRow + 16 * i) + col;
    int count = firstRow + 16 * i < p.source.rows ? p.source.cols - col : 0;
    values[i] = whole && count ? load4(at)
                               : float4{count > 0 ? at[0] : 0, count > 1 ? at[1] : 0, count > 2 ? at[2] : 0, count > 3 ? at[3] : 0};
  }
  UNROLL for (int i = 0; i < 4; i++) {
    char* dst = p.packed + (int64_t)block * blockBytes + chunkOffset(threadIdx.x / 16 + 16 * i, threadIdx.x % 16 / 2) + threadIdx.x % 2 * 8;
    float4 v = values[i];
    uint2 high = {packBrains(v.x, v.y), packBrains(v.z, v.w)};
    *(uint2*)dst = high;
    if (planes > 1) *(uint2*)(dst + (int64_t)p.rows * p.cols * blockBytes) = {lost(high.x, v.x, v.y), lost(high.y, v.z, v.w)};
  }
}

// A packed matrix. Its strides count blocks.
struct Operand {
  const char* packed;
  int blocks;  // along the side that is not summed over
  int stride, depthStride, planeStride;
  int transposed;  // the product sums over its rows

  // Blocks past the edge repeat the last one, and go to outputs that nobody keeps.
  DEVICE const char* block(int i, int step, bool low) const {
    return packed + (int64_t)(min(i, blocks - 1) * stride + step * depthStride + low * planeStride) * blockBytes;
  }
};

struct Gemm {
  View dst;
  Operand a, b;
  int steps, terms, add, stages;
  float alpha;
};

// Each block takes one tile of 128×N outputs after another, 16 rows to a warp.
template <int N>
struct Multiplier {
  const Gemm& g;
  Ring<(tileRows + N) / side * blockBytes> ring{g.stages};
  int rows = ceilDiv(g.dst.rows, tileRows), cols = ceilDiv(g.dst.cols, N);

  DEVICE void produce() {
    for (int tile = blockIdx.x, row, col; tile < rows * cols; tile += gridDim.x) {
      locateTile(tile, rows, cols, row, col);
      // The small terms go first, since tensor cores cut off what they add.
      for (int term = g.terms - 1; term >= 0; term--)
#pragma unroll 1
        for (int step = 0; step < g.steps; step++)
          ring.fill([&] {
            UNROLL for (int i = 0; i < 2; i++) ring.copy(i * blockBytes, g.a.block(2 * row + i, step, term == 2), blockBytes);
            UNROLL for (int i = 0; i < N / side; i++)
              ring.copy((2 + i) * blockBytes, g.b.block(N / side * col + i, step, term == 1), blockBytes);
          });
    }
  }

  // Loads 16 rows by 16 summed columns, as four matrices: rows first, or else columns first.
  template <bool Transposed, bool RowsFirst>
  static DEVICE void loadSquare(uint32_t* r, const char* blocks, int row, int slice) {
    int lane = laneIndex(), down = RowsFirst ? lane / 8 % 2 : lane / 16, along = 2 * slice + (RowsFirst ? lane / 16 : lane / 8 % 2);
    row += 8 * down;
    if (Transposed) loadMatrices<true>(r, blocks + row / side * blockBytes + chunkOffset(8 * along + lane % 8, row % side / 8));
    else loadMatrices(r, blocks + chunkOffset(row + lane % 8, along));
  }

  template <bool TransposedA, bool TransposedB>
  DEVICE void sum(float* c) {
    Barrier* used = ring.emptied();
#pragma unroll 1
    for (int step = 0; step < g.steps * g.terms; step++) {
      const char *a = ring.memory(), *b = a + 2 * blockBytes;
      ring.awaitFilled();
      groupBegin();
      UNROLL for (int slice = 0; slice < 4; slice++) {
#if HOPPER
        groupMmaShared<N, TransposedA, TransposedB>(c, a + ring.warp / 4 * blockBytes, b, slice);
#else
        uint32_t left[4], right[4];
        loadSquare<TransposedA, true>(left, a, 16 * ring.warp, slice);
        UNROLL for (int n = 0; n < N / 16; n++) {
          loadSquare<TransposedB, false>(right, b, 16 * n, slice);
          mma<true>(c + 8 * n, left, right[0], right[1]);
          mma<true>(c + 8 * n + 4, left, right[2], right[3]);
        }
#endif
      }
      groupCommit();
      groupAwait<1>();
      ring.release(used, step > 0);
      used = ring.emptied();
      ring.advance();
    }
    groupAwait<0>();
    ring.release(used);
    UNROLL for (int i = 0; i < N / 2; i++) pin(c[i]);
  }

  template <bool Add>
  DEVICE void write(const float* c, int row, int firstCol) const {
    int col = firstCol + laneIndex() % 4 * 2;
    bool whole = firstCol + N <= g.dst.cols && g.dst.stride % 2 == 0 && (uintptr_t)g.dst.data % 8 == 0;
    UNROLL for (int r = 0; r < 2; r++) {
      float* dst = g.dst.row(row + 8 * r) + col;
      if (row + 8 * r >= g.dst.rows) return;
      if (whole) {
        UNROLL for (int n = 0; n < N / 8; n++) storePair<Add>(dst + 8 * n, g.alpha * c[4 * n + 2 * r], g.alpha * c[4 * n + 2 * r + 1]);
        continue;
      }
      UNROLL for (int i = 0; i < N / 4; i++)
        if (i / 2 * 8 + i % 2 < g.dst.cols - col) store<Add>(dst + i / 2 * 8 + i % 2, g.alpha * c[i / 2 * 4 + 2 * r + i % 2]);
    }
  }

  DEVICE void consume() {
    for (int tile = blockIdx.x, row, col; tile < rows * cols; tile += gridDim.x) {
      float c[N / 2] = {};
      if (g.a.transposed) g.b.transposed ? sum<true, true>(c) : sum<true, false>(c);
      else g.b.transposed ? sum<false, true>(c) : sum<false, false>(c);
      locateTile(tile, rows, cols, row, col);
      row = row * tileRows + 16 * ring.warp + laneIndex() / 4;
      if (g.add) write<true>(c, row, col * N);
      else write<false>(c, row, col * N);
    }
  }

  DEVICE void run() { ring.template run<(N > 128)>([&] { produce(); }, [&] { consume(); }); }
};

KERNEL(288, 1) multiply64(const Gemm g) { Multiplier<64>{g}.run(); }
KERNEL(288, 1) multiply128(const Gemm g) { Multiplier<128>{g}.run(); }
#if HOPPER
KERNEL(384, 1) multiply256(const Gemm g) { Multiplier<256>{g}.run(); }
#endif

// Block x multiplies row x. A factor of 0 clears it whatever it held.
KERNEL(256) scale(const View m, float factor) {
  begin();
  for (int col = threadIdx.x; col < m.cols; col += blockDim.x) m.row(blockIdx.x)[col] = factor == 0 ? 0 : factor * m.row(blockIdx.x)[col];
}
