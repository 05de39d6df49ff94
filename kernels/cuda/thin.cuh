// The product kernel for a few tokens, whose limit is the speed of memory.
#pragma once

#include "product.cuh"

// A block takes up to 8 tokens, or choice x of an expert. In each
// round, block y takes as many tiles as its 8 warps have slices for. Where there are
// several rounds, they start whole bands apart.
template <class Form>
struct ThinProduct {
  static constexpr int tileBytes = Form::words * 128, stepBytes = bandTiles * tileBytes;
  // Each warp keeps this many steps on their way to shared memory.
  static constexpr int depth = Form::words <= 12 ? 4 : Form::words <= 17 ? 3 : 2;

  const Product& p;
  int steps;             // of this warp's slice
  const char* next;      // the lane's part of the next step to load
  int inSlice, inAll;    // steps still to load
  int64_t roundGap;

  DEVICE void load(char* stage) {
    UNROLL for (int at = 0; at < tileBytes; at += 512)
      if (inAll > 0 && (at + 512 <= tileBytes || at + 16 * laneIndex() < tileBytes)) copyAsync(stage + 16 * laneIndex() + at, next + at);
    endCopyGroup();
    next += stepBytes, inAll--;
    if (--inSlice == 0) next += roundGap, inSlice = steps;
  }

  // Later kernels may start only now: any sooner, and their blocks would settle unevenly
  // around these. Those before the next product leave memory idle, so it fetches weights.
  DEVICE void handOver() const {
    releaseNext();
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    if (threadIdx.x == 224 && p.followingBytes) prefetch(p.following + (int64_t)block * p.followingBytes, p.followingBytes);
  }

  DEVICE void run() {
    SHARED float sums[2][8][8][tileRows];
    const int lane = laneIndex(), blockTiles = 8 >> p.sliceBits, roundTiles = gridDim.y * blockTiles, tiles = p.bands * bandTiles;
    const int firstStep = (warpIndex() & ((1 << p.sliceBits) - 1)) * p.sliceSteps;
    int firstTile = blockIdx.y * blockTiles, rounds = ceilDiv(tiles - firstTile, roundTiles);
    int firstRow = 0, firstInput = 0, tokens = p.dst.rows;
    if (p.experts.data) {
      firstRow = blockIdx.x, firstInput = firstRow / p.shareInputs, tokens = 1;
      const float* expert = p.experts.row(firstRow / p.experts.cols) + firstRow % p.experts.cols;
      awaitPrevious();
      firstTile += (int)*expert * tiles;
    }
    steps = settled(max(min(p.sliceSteps, p.steps - firstStep), 0)), inSlice = steps, inAll = steps * rounds;
    next = (const char*)(p.weights + tileOffset(firstTile + (warpIndex() >> p.sliceBits), firstStep, p.steps, Form::words)) + 16 * lane;
    roundGap = (int64_t)(roundTiles / bandTiles * p.steps - steps) * stepBytes;
    char* ring = dynamicShared() + settled(warpIndex() * depth * tileBytes);
    UNROLL for (int i = 0; i < depth; i++) load(ring + i * tileBytes);

    // Threads also stand for outputs: by token, then tile, then row.
    const int outputs = tokens * blockTiles * tileRows, row = threadIdx.x & (blockTiles * tileRows - 1), tokenShift = 7 - p.sliceBits;
    const RowInfo* rows = p.rows + firstTile * tileRows + row;
    RowInfo info = threadIdx.x < outputs ? *rows : RowInfo{};
    awaitPrevious();
    // Lanes past the last token repeat it.
    const uint4* firstInputs = (const uint4*)p.inputs + ((int64_t)(firstInput + min(lane / 4, tokens - 1)) * p.steps + firstStep) * 16 + lane % 4;
    const float inputScale = p.inputScales[firstInput + min(lane, tokens - 1)];

    uint4 b[4];
    UNROLL for (int i = 0; i < 4; i++) b[i] = steps ? firstInputs[4 * i] : uint4{};

#pragma unroll 1
    for (int stage = 0; rounds > 0; rounds--) {
      float c[4] = {};
#pragma unroll 1
      for (int step = 1; step <= steps; step++) {
        uint32_t raw[Form::words];
        awaitCopyGroups<depth - 1>();
        __syncwarp();
        loadWords<Form::words>(raw, ring + stage * tileBytes);
        __syncwarp();
        load(ring + stage * tileBytes);
        stage = (stage + 1u) % depth;
        // Each input is replaced by the next step's as soon as it is used.
        const uint4* inputs = firstInputs + (step < steps ? 16 * step : 0);
        UNROLL for (int panel = 0; panel < 2; panel++) {
          uint32_t a[16];
          Form::decode(a, raw, panel);
          UNROLL for (int i = 2 * panel; i < 2 * panel + 2; i++) {
            mma(c, a + i % 2 * 8, b[i].x, b[i].y);
            mma(c, a + i % 2 * 8 + 4, b[i].z, b[i].w);
            b[i] = inputs[4 * i];
          }
        }
      }
      if (rounds == 1) handOver();

      auto& slices = sums[rounds % 2];
      UNROLL for (int i = 0; i < 4; i++) slices[warpIndex()][lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] = c[i];
      __syncthreads();
#pragma unroll 1
      for (int at = threadIdx.x; at - lane < outputs; at += blockDim.x) {
        int token = at >> tokenShift;
        float total = 0, scale = __shfl_sync(~0u, inputScale, token);
        UNROLL for (int slice = 0; slice < 8; slice++)
          if (slice >> p.sliceBits == 0) total += slices[(row / tileRows << p.sliceBits) + slice][token][row % tileRows];
        if (p.add) emit<true>(p.dst.row(firstRow + token), info, total, scale, at < outputs);
        else emit<false>(p.dst.row(firstRow + token), info, total, scale, at < outputs);
      }
      rows += roundTiles * tileRows;
      if (rounds > 1 && threadIdx.x < outputs) info = *rows;
    }
  }
};
