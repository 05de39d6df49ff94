// The product kernels for many tokens, whose limit is the tensor cores.
#pragma once

#include "product.cuh"

// Each block takes one band by N tokens after another. Eight warps
// multiply while a ninth fills a ring of stages in shared memory, a step to each.
template <class Form, int N>
struct WideProduct {
  static constexpr int inputBytes = N * panelBytes, weightBytes = bandTiles * Form::words * 128;
  static constexpr int stageBytes = 2 * inputBytes + weightBytes, maxStages = 8;

  const Product& p;
  char* ring = dynamicShared();
  int warp = settled(warpIndex()), groups, stage = 0, phase = 0;

  DEVICE char* memory() const { return ring + stage * stageBytes; }
  DEVICE Barrier* filled() const { return (Barrier*)(ring + p.stages * stageBytes) + stage; }
  DEVICE Barrier* emptied() const { return filled() + maxStages; }
  DEVICE void advance() {
    if (++stage == p.stages) stage = 0, phase ^= 1;
  }

  // An item is a band, a group of tokens, and all steps or else one slice of them.
  struct Item {
    int group, band, slice, firstStep, steps;
  };

  DEVICE int items() const { return groups * p.bands * p.apart; }

  // Blocks that run together share a few groups of tokens and a few bands, so that
  // both come from the L2 cache.
  DEVICE Item locate(int i) const {
    int slice = i % p.apart, firstStep = slice * p.sliceSteps;
    i /= p.apart;
    int firstGroup = i / (16 * p.bands) * 16, width = min(16, groups - firstGroup);
    i -= firstGroup * p.bands;
    int group = firstGroup + i % width, band = i / width + (p.groupCount ? p.groupExperts[group] * p.bands : 0);
    return {group, band, slice, firstStep, p.apart > 1 ? min(p.sliceSteps, p.steps - firstStep) : p.steps};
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
    for (int index = blockIdx.x; index < items(); index += gridDim.x) {
      Item item = locate(index);
      const char* inputs = p.inputs + (int64_t)item.group * inputBytes;
      const char* weights = (const char*)p.weights + (int64_t)item.band * p.steps * weightBytes;
#pragma unroll 1
      for (int step = item.firstStep; step < item.firstStep + item.steps; step++, advance()) {
        emptied()->await(phase ^ 1);
        fill(inputs + (int64_t)step * 2 * p.slots * panelBytes, weights + (int64_t)step * weightBytes);
      }
    }
    if (!HOPPER) awaitCopies();
  }

  DEVICE void fetch(uint32_t* raw) const { loadWords<Form::words>(raw, memory() + 2 * inputBytes + warp * Form::words * 128); }

  DEVICE void multiply(float* c, uint32_t* a, const char* inputs, bool accumulate) const {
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

  DEVICE void release(Barrier* used, bool wanted = true) const {
    __syncwarp();
    if (wanted && laneIndex() == 0) used->arrive();
  }

  // Each panel is decoded while the tensor cores work on the one before, from words
  // that were fetched earlier still: shared memory is busy, and slow to answer. Dense
  // weights have no decoding, and no registers to spare.
  DEVICE void sum(float* total, int steps) {
    constexpr bool early = Form::words < 32 && (N > 32 || Form::words <= 12);
    float c[N / 2] = {};
    uint32_t raw[Form::words], first[16], second[16];
    Barrier* used = emptied();
    filled()->await(phase);
    fetch(raw);
    Form::decode(first, raw, 0);
#pragma unroll 1
    for (int left = steps; left > 0;) {
      bool started = false;
      int end = max(left - p.sliceSteps, 0);
#pragma unroll 1
      do {
        const char* inputs = memory();
        multiply(c, first, inputs, started);
        finish<1>();
        release(used, started);
        if (!early) fetch(raw);
        Form::decode(second, raw, 1);
        if (!early) multiply(c, second, inputs + inputBytes, true);
        used = emptied(), started = true;
        advance();
        if (--left) filled()->await(phase);
        if (early && left) fetch(raw);
        if (early) multiply(c, second, inputs + inputBytes, true);
        finish<1>();
        if (!early && left) fetch(raw);
        if (early || left) Form::decode(first, raw, 0);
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
    for (int index = blockIdx.x; index < items(); index += gridDim.x) {
      Item item = locate(index);
      int row = (item.slice * p.bands + item.band) * bandRows + warp * tileRows + laneIndex() / 4;
      RowInfo infos[2] = {rowInfo(p, row), rowInfo(p, row + 8)};
      // Each lane fetches a few slots' details now, and hands them out at the end.
      float scales[N / 32];
      int targets[N / 32];
      UNROLL for (int i = 0; i < N / 32; i++) {
        int slot = item.group * N + 32 * i + laneIndex();
        targets[i] = p.groupCount ? p.slotRows[slot] : slot < p.dst.rows ? slot : -1;
        scales[i] = p.inputScales ? p.inputScales[slot] : 1;
      }
      float total[N / 2] = {};
      sum(total, item.steps);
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
    if (warp >= bandTiles) {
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
