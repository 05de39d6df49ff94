// Products of activations with weights that are decoded in registers.
//
// A row's columns are cut into at most eight slices, by its length alone. Tensor
// cores sum each slice from zero, 16 columns at a time, and the slices' sums are
// added in order. The thin kernel gives each slice a warp and the wide kernel takes
// them in turn, so both give the same bits.
#pragma once

#include "forms.cuh"

struct Product {
  const uint32_t* weights;
  const RowInfo* rows;      // null: row i is column i, scaled by alpha
  const char* inputs;       // from prepare.cu
  const float* inputScales; // null: all 1
  // Thin: each choice's expert, as floats. Wide: the number of groups, each group's
  // expert, and each slot's output row or -1. Null without experts.
  View experts;
  const int *groupCount, *groupExperts, *slotRows;
  View dst;
  int bands, steps, sliceSteps;
  int slots;       // rows in one panel of the inputs
  int shareInputs; // the number of choices in a row that read the same input
  int add, stages;
  float alpha;
};

DEVICE RowInfo rowInfo(const Product& p, int row) {
  return p.rows ? p.rows[row] : RowInfo{p.alpha, 0, row < p.dst.cols ? row + 1 : 0};
}

template <bool Add, bool Surely = false>
DEVICE void emit(float* row, const RowInfo& info, float sum, float inputScale, bool wanted = true) {
  float value = fmaf(sum * info.scale, inputScale, info.bias);
  if (Surely || (wanted && info.place)) store<Add>(row + info.place - 1, value);
}

template <int Words, bool Global>
DEVICE void loadWords(uint32_t* raw, const uint32_t* tile) {
  UNROLL for (int i = 0; i + 4 <= Words; i += 4) {
    const uint4* p = (const uint4*)(tile + wordIndex(i, Words, laneIndex()));
    uint4 four = Global ? __ldcs(p) : *p;
    raw[i] = four.x, raw[i + 1] = four.y, raw[i + 2] = four.z, raw[i + 3] = four.w;
  }
  UNROLL for (int i = Words / 4 * 4; i < Words; i++) {
    const uint32_t* p = tile + wordIndex(i, Words, laneIndex());
    raw[i] = Global ? __ldcs(p) : *p;
  }
}

// For a few tokens. Block x takes up to 8 tokens, or one choice of an expert, and
// block y as many tiles as its 8 warps have slices for. p.stages steps are prefetched.
template <class Form>
DEVICE void thinProduct(const Product& p) {
  SHARED float sums[8][8][tileRows];
  int slices = ceilDiv(p.steps, p.sliceSteps), blockTiles = 8 / slices, tiles = p.bands * bandTiles;
  int firstTile = (blockIdx.z * gridDim.y + blockIdx.y) * blockTiles, tile = firstTile + warpIndex() / slices;
  int first = warpIndex() % slices * p.sliceSteps, lane = laneIndex();
  int steps = warpIndex() < blockTiles * slices && tile < tiles ? min(p.sliceSteps, p.steps - first) : 0;
  int firstRow = 8 * blockIdx.x, firstInput = firstRow, tokens = min(8, p.dst.rows - firstRow), expertTile = 0;
  if (p.experts.data) {
    awaitPrevious();
    firstRow = blockIdx.x, firstInput = firstRow / p.shareInputs, tokens = 1;
    expertTile = (int)p.experts.row(firstRow / p.experts.cols)[firstRow % p.experts.cols] * tiles;
  }

  constexpr int stepWords = bandTiles * Form::words * 32;
  const uint32_t* weights = p.weights + tileOffset(expertTile + tile, first, p.steps, Form::words);
  if (lane < min(steps, p.stages)) prefetch(weights + lane * stepWords, Form::words * 128);
  if (steps && first == 0 && lane == 0) prefetch(p.rows + (expertTile + tile) * tileRows, tileRows * sizeof(RowInfo));
  uint32_t raw[Form::words], next[Form::words];
  if (steps) loadWords<Form::words, true>(next, weights);
  awaitPrevious();
  releaseNext();

  // Lanes past the last token repeat it.
  const uint4* inputs = (const uint4*)p.inputs + ((int64_t)(firstInput + min(lane / 4, tokens - 1)) * p.steps + first) * 16 + lane % 4;
  float c[4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; step++, inputs += 16) {
    uint4 b[4];
    UNROLL for (int i = 0; i < 4; i++) b[i] = inputs[4 * i];
    UNROLL for (int i = 0; i < Form::words; i++) raw[i] = next[i];
    weights += stepWords;
    if (step + 1 < steps) loadWords<Form::words, true>(next, weights);
    if (lane == 0 && step + p.stages < steps) prefetch(weights + (p.stages - 1) * stepWords, Form::words * 128);
    UNROLL for (int panel = 0; panel < 2; panel++) {
      uint32_t a[16];
      Form::decode(a, raw, panel);
      UNROLL for (int i = 0; i < 2; i++) {
        mma(c, a + 8 * i, b[2 * panel + i].x, b[2 * panel + i].y);
        mma(c, a + 8 * i + 4, b[2 * panel + i].z, b[2 * panel + i].w);
      }
    }
  }

  UNROLL for (int i = 0; i < 4; i++) sums[warpIndex()][lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] = c[i];
  // A thread's first output is known, so what it needs loads while others finish.
  int row = threadIdx.x % tileRows, token = threadIdx.x / tileRows % 8, at = threadIdx.x / 128;
  int count = token < tokens ? min(blockTiles, tiles - firstTile) : 0;
  const RowInfo* rows = p.rows + (expertTile + firstTile) * tileRows + row;
  RowInfo info = at < count ? rows[at * tileRows] : RowInfo{};
  float inputScale = at < count ? p.inputScales[firstInput + token] : 0;
  __syncthreads();
#pragma unroll 1
  while (at < count) {
    float total = 0;
    for (int slice = 0; slice < slices; slice++) total += sums[at * slices + slice][token][row];
    if (p.add) emit<true>(p.dst.row(firstRow + token), info, total, inputScale);
    else emit<false>(p.dst.row(firstRow + token), info, total, inputScale);
    if ((at += 2) < count) info = rows[at * tileRows];
  }
}

// For many tokens. Each block takes one band by N tokens after another. Eight warps
// multiply while a ninth fills a ring of stages in shared memory, a step to each.
template <class Form, int N>
struct WideProduct {
  static constexpr int inputBytes = N * panelBytes, weightBytes = bandTiles * Form::words * 128;
  static constexpr int stageBytes = 2 * inputBytes + weightBytes, maxStages = 8;

  const Product& p;
  int groups, stage = 0, phase = 0;

  DEVICE char* memory() const { return dynamicShared() + stage * stageBytes; }
  DEVICE Barrier* filled() const { return (Barrier*)(dynamicShared() + p.stages * stageBytes) + stage; }
  DEVICE Barrier* emptied() const { return filled() + maxStages; }
  DEVICE void advance() {
    if (++stage == p.stages) stage = 0, phase ^= 1;
  }

  // Blocks that run together share a few groups of tokens and a few bands, so that
  // both come from the L2 cache.
  DEVICE void locate(int item, int& group, int& band) const {
    int firstGroup = item / (16 * p.bands) * 16, width = min(16, groups - firstGroup);
    item -= firstGroup * p.bands;
    group = firstGroup + item % width;
    band = item / width + (p.groupCount ? p.groupExperts[group] * p.bands : 0);
  }

  DEVICE void fill(const char* inputs, const char* weights) {
    int64_t panelStride = (int64_t)p.slots * panelBytes;
#if HOPPER
    filled()->expect(stageBytes);
    filled()->copy(memory() + 2 * inputBytes, weights, weightBytes);
    UNROLL for (int panel = 0; panel < 2; panel++) filled()->copy(memory() + panel * inputBytes, inputs + panel * panelStride, inputBytes);
#else
    auto copy = [](char* dst, const char* src, int bytes) {
#pragma unroll 2
      for (int at = laneIndex() * 16; at < bytes; at += 512) copyAsync(dst + at, src + at);
    };
    copy(memory() + 2 * inputBytes, weights, weightBytes);
    UNROLL for (int panel = 0; panel < 2; panel++) copy(memory() + panel * inputBytes, inputs + panel * panelStride, inputBytes);
    filled()->arriveAfterCopies();
#endif
  }

  DEVICE void produce() {
    for (int item = blockIdx.x; item < groups * p.bands; item += gridDim.x) {
      int group, band;
      locate(item, group, band);
      const char* inputs = p.inputs + (int64_t)group * inputBytes;
      const char* weights = (const char*)p.weights + (int64_t)band * p.steps * weightBytes;
#pragma unroll 1
      for (int step = 0; step < p.steps; step++, advance()) {
        emptied()->await(phase ^ 1);
        fill(inputs + (int64_t)step * 2 * p.slots * panelBytes, weights + (int64_t)step * weightBytes);
      }
    }
    if (!HOPPER) awaitCopies();
  }

  DEVICE void decode(uint32_t* a, int panel) const {
    uint32_t raw[Form::words];
    loadWords<Form::words, false>(raw, (const uint32_t*)(memory() + 2 * inputBytes) + warpIndex() * Form::words * 32);
    Form::decode(a, raw, panel);
  }

  DEVICE void multiply(float* c, uint32_t* a, int panel, bool accumulate) const {
    const char* inputs = memory() + panel * inputBytes;
#if HOPPER
    UNROLL for (int i = 0; i < 16; i++) pin(a[i]);
    groupBegin();
    UNROLL for (int i = 0; i < 4; i++) groupMma<N, Form::brain>(c, a + 4 * i, inputs, i, accumulate || i > 0);
    groupCommit();
#else
    if (!accumulate) UNROLL for (int i = 0; i < N / 2; i++) c[i] = 0;
    int token = laneIndex() % 8, chunk = laneIndex() / 8;
    UNROLL for (int half = 0; half < 2; half++)
      UNROLL for (int n = 0; n < N / 8; n++) {
        uint32_t b[4];
        loadMatrices(b, inputs + (8 * n + token) * panelBytes + ((4 * half + chunk) ^ token) * 16);
        mma<Form::brain>(c + 4 * n, a + 8 * half, b[0], b[1]);
        mma<Form::brain>(c + 4 * n, a + 8 * half + 4, b[2], b[3]);
      }
#endif
  }

  template <int Pending>
  DEVICE void finish() const {
#if HOPPER
    groupAwait<Pending>();
#endif
  }

  DEVICE void release(Barrier* used) const {
    __syncwarp();
    if (used && laneIndex() == 0) used->arrive();
  }

  // Each panel is decoded while the tensor cores work on the one before.
  DEVICE void sum(float* total) {
    float c[N / 2] = {};
    uint32_t first[16], second[16];
    filled()->await(phase);
    decode(first, 0);
#pragma unroll 1
    for (int left = p.steps; left > 0;) {
      Barrier* used = nullptr;
      int end = max(left - p.sliceSteps, 0);
#pragma unroll 1
      do {
        multiply(c, first, 0, used);
        finish<1>();
        release(used);
        decode(second, 1);
        multiply(c, second, 1, true);
        used = emptied();
        advance();
        if (--left) filled()->await(phase);
        finish<1>();
        if (left) decode(first, 0);
      } while (left > end);
      finish<0>();
      release(used);
      UNROLL for (int i = 0; i < N / 2; i++) {
#if HOPPER
        pin(c[i]);
#endif
        total[i] += c[i];
      }
    }
  }

  template <bool Add, bool Surely>
  DEVICE void write(const float* total, const RowInfo* infos, const int* targets, const float* scales) const {
    UNROLL for (int i = 0; i < N / 4; i++) {
      int slot = i / 2 * 8 + laneIndex() % 4 * 2 + i % 2;
      int target = __shfl_sync(~0u, targets[i / 8], slot % 32);
      float scale = __shfl_sync(~0u, scales[i / 8], slot % 32);
      UNROLL for (int r = 0; r < 2; r++) emit<Add, Surely>(p.dst.row(target), infos[r], total[i / 2 * 4 + 2 * r + i % 2], scale, target >= 0);
    }
  }

  DEVICE void consume() {
    for (int item = blockIdx.x; item < groups * p.bands; item += gridDim.x) {
      int group, band;
      locate(item, group, band);
      int row = band * bandRows + warpIndex() * tileRows + laneIndex() / 4;
      RowInfo infos[2] = {rowInfo(p, row), rowInfo(p, row + 8)};
      // Each lane fetches a few slots' details now, and hands them out at the end.
      float scales[N / 32];
      int targets[N / 32];
      UNROLL for (int i = 0; i < N / 32; i++) {
        int slot = group * N + 32 * i + laneIndex();
        targets[i] = p.groupCount ? p.slotRows[slot] : slot < p.dst.rows ? slot : -1;
        scales[i] = p.inputScales ? p.inputScales[slot] : 1;
      }
      float total[N / 2] = {};
      sum(total);
      // Conditional additions need branches, which a tile without padding can skip.
      if (!p.add) write<false, false>(total, infos, targets, scales);
      else if (__all_sync(~0u, infos[0].place && infos[1].place && targets[N / 32 - 1] >= 0)) write<true, true>(total, infos, targets, scales);
      else write<true, false>(total, infos, targets, scales);
    }
  }

  DEVICE void run() {
    if (threadIdx.x < p.stages) {
      filled()[threadIdx.x].init(HOPPER ? 1 : 32);
      emptied()[threadIdx.x].init(bandTiles);
    }
    __syncthreads();
    awaitPrevious();
    releaseNext();
    groups = p.groupCount ? *p.groupCount : ceilDiv(p.dst.rows, N);
    if (warpIndex() >= bandTiles) {
#if HOPPER
      if (N > 32) shrinkRegisters<40>();
      if (threadIdx.x == bandTiles * 32)
#endif
        produce();
    } else {
#if HOPPER
      if (N > 32) growRegisters<232>();
#endif
      consume();
    }
  }
};

// On Hopper the widest kernel has three more warps, which only give up registers.
#define WIDE_KERNELS(...)                                                                        \
  KERNEL(288, 2) medium(const Product p) { WideProduct<__VA_ARGS__, 32>{p}.run(); }              \
  KERNEL(HOPPER ? 384 : 288, 1) wide(const Product p) { WideProduct<__VA_ARGS__, HOPPER ? 128 : 64>{p}.run(); }

#define PRODUCT_KERNELS(...) \
  WIDE_KERNELS(__VA_ARGS__)  \
  KERNEL(256, __VA_ARGS__::words > 12 ? 2 : 4) thin(const Product p) { thinProduct<__VA_ARGS__>(p); }
