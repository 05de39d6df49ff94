// The product kernel for a few tokens, whose limit is the speed of memory.
#pragma once

#include "product.cuh"

// A warp's steps on their way to shared memory: its slice of one tile after another.
template <class Form>
struct WeightStream {
  static constexpr int tileBytes = Form::words * 128, stepBytes = bandTiles * tileBytes;
  static constexpr int depth = Form::words <= 12 ? 4 : Form::words <= 17 ? 3 : 2;

  const char* next;  // the lane's part of the next step to load
  int steps, inAll;  // of a slice, and still to load
  int64_t roundGap;  // from the end of a slice to the start of the next
  int inSlice = steps, stage = 0;
  char* ring = dynamicShared() + settled(warpIndex() * depth * tileBytes);

  DEVICE void load(int into) {
    char* dst = ring + into * tileBytes + 16 * laneIndex();
    UNROLL for (int at = 0; at < tileBytes; at += 512)
      if (inAll > 0 && (at + 512 <= tileBytes || at + 16 * laneIndex() < tileBytes)) copyAsync(dst + at, next + at);
    endCopyGroup();
    next += stepBytes, inAll--;
    if (--inSlice == 0) next += roundGap, inSlice = steps;
  }

  DEVICE void start() {
    UNROLL for (int i = 0; i < depth; i++) load(i);
  }

  DEVICE void take(uint32_t* raw) {
    awaitCopyGroups<depth - 1>();
    __syncwarp();
    loadWords<Form::words>(raw, ring + stage * tileBytes);
    __syncwarp();
    load(stage);
    stage = (stage + 1u) % depth;
  }
};

// A block takes up to 8 tokens, or choice x of an expert. In each round, block y takes
// as many tiles as its 8 warps have slices for. Rounds start whole bands apart.
template <class Form>
struct ThinProduct {
  using Sums = float[8][8][tileRows];  // by warp, token and row

  const Product& p;
  int firstRow = 0, firstInput = 0, tokens = p.dst.rows, blockTiles = 8 >> p.sliceBits;

  // Threads also stand for outputs: by token, then tile, then row.
  DEVICE int outputs() const { return tokens * blockTiles * tileRows; }
  DEVICE int outputRow() const { return threadIdx.x & (blockTiles * tileRows - 1); }

  // b holds the first step's inputs. Each is replaced by the next step's once it is used.
  static DEVICE void sum(float* c, WeightStream<Form>& weights, uint4* b, const uint4* firstInputs) {
#pragma unroll 1
    for (int step = 1; step <= weights.steps; step++) {
      uint32_t raw[Form::words];
      weights.take(raw);
      const uint4* inputs = firstInputs + (step < weights.steps ? 16 * step : 0);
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
  }

  // Adds the warps' sums. Lane i has the scale of token i.
  DEVICE void write(Sums& sums, const float* c, const RowInfo& info, float inputScale) const {
    const int lane = laneIndex(), row = outputRow();
    UNROLL for (int i = 0; i < 4; i++) sums[warpIndex()][lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] = c[i];
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x; at - lane < outputs(); at += blockDim.x) {
      int token = at >> (7 - p.sliceBits);
      float total = 0, scale = __shfl_sync(~0u, inputScale, token);
      UNROLL for (int slice = 0; slice < 8; slice++)
        if (slice >> p.sliceBits == 0) total += sums[(row / tileRows << p.sliceBits) + slice][token][row % tileRows];
      if (p.add) emit<true>(p.dst.row(firstRow + token), info, total, scale, at < outputs());
      else emit<false>(p.dst.row(firstRow + token), info, total, scale, at < outputs());
    }
  }

  // Later kernels may start only now: any sooner, and their blocks would settle unevenly
  // around these. Those before the next product leave memory idle, so it fetches weights.
  DEVICE void handOver() const {
    releaseNext();
    int64_t block = blockIdx.y * gridDim.x + blockIdx.x;
    if (threadIdx.x == 224 && p.followingBytes) prefetch(p.following + block * p.followingBytes, p.followingBytes);
  }

  // Narrows the block to one choice, and returns its expert.
  DEVICE int choose() {
    firstRow = blockIdx.x, firstInput = firstRow / p.shareInputs, tokens = 1;
    const float* expert = p.experts.row(firstRow / p.experts.cols) + firstRow % p.experts.cols;
    awaitPrevious();
    return *expert;
  }

  DEVICE void run() {
    SHARED Sums sums[2];
    const int lane = laneIndex(), roundTiles = gridDim.y * blockTiles, tiles = p.bands * bandTiles;
    const int firstTile = blockIdx.y * blockTiles + (p.experts.data ? choose() * tiles : 0);
    const int firstStep = (warpIndex() & ((1 << p.sliceBits) - 1)) * p.sliceSteps;
    const int steps = settled(max(min(p.sliceSteps, p.steps - firstStep), 0));
    int rounds = ceilDiv(tiles - blockIdx.y * blockTiles, roundTiles);
    const uint32_t* first = p.weights + tileOffset(firstTile + (warpIndex() >> p.sliceBits), firstStep, p.steps, Form::words);
    const int64_t gapSteps = roundTiles / bandTiles * p.steps - steps;
    WeightStream<Form> weights{(const char*)first + 16 * lane, steps, steps * rounds, gapSteps * WeightStream<Form>::stepBytes};
    weights.start();
    const RowInfo* rows = p.rows + firstTile * tileRows + outputRow();
    RowInfo info = threadIdx.x < outputs() ? *rows : RowInfo{};
    awaitPrevious();

    // Lanes past the last token repeat it.
    const int64_t input = firstInput + min(lane / 4, tokens - 1);
    const uint4* inputs = (const uint4*)p.inputs + (input * p.steps + firstStep) * 16 + lane % 4;
    const float inputScale = p.inputScales[firstInput + min(lane, tokens - 1)];
    uint4 b[4];
    UNROLL for (int i = 0; i < 4; i++) b[i] = steps ? inputs[4 * i] : uint4{};
#pragma unroll 1
    for (; rounds > 0; rounds--) {
      float c[4] = {};
      sum(c, weights, b, inputs);
      if (rounds == 1) handOver();
      write(sums[rounds % 2], c, info, inputScale);
      rows += roundTiles * tileRows;
      if (rounds > 1 && threadIdx.x < outputs()) info = *rows;
    }
  }
};
