// The product kernels for many tokens, whose limit is the tensor cores.
#pragma once

#include "product.cuh"
#include "ring.cuh"

// Each block takes one band by N tokens after another. A stage holds one step.
template <class Form, int N>
struct WideProduct {
  static constexpr int inputBytes = N * panelBytes, weightBytes = bandTiles * Form::words * 128;

  const Product& p;
  Ring<2 * inputBytes + weightBytes> ring{p.stages};

  // An item is a band, a group of tokens, and all steps or else one slice of them.
  struct Item {
    int group, band, slice, firstStep, steps;
  };

  DEVICE int groupCount() const { return p.groupCount ? *p.groupCount : ceilDiv(p.dst.rows, N); }

  DEVICE Item locate(int index, int groups) const {
    int slice = index % p.apart, firstStep = slice * p.sliceSteps, group, band;
    locateTile(index / p.apart, groups, p.bands, group, band);
    if (p.groupCount) band += p.groupExperts[group] * p.bands;
    return {group, band, slice, firstStep, p.apart > 1 ? min(p.sliceSteps, p.steps - firstStep) : p.steps};
  }

  DEVICE void produce() {
    for (int index = blockIdx.x, groups = groupCount(); index < groups * p.bands * p.apart; index += gridDim.x) {
      Item item = locate(index, groups);
      const char* inputs = p.inputs + (int64_t)item.group * inputBytes;
      const char* weights = (const char*)p.weights + (int64_t)item.band * p.steps * weightBytes;
#pragma unroll 1
      for (int64_t step = item.firstStep; step < item.firstStep + item.steps; step++)
        ring.fill([&] {
          ring.copy(2 * inputBytes, weights + step * weightBytes, weightBytes);
          UNROLL for (int panel = 0; panel < 2; panel++)
            ring.copy(panel * inputBytes, inputs + (2 * step + panel) * p.slots * panelBytes, inputBytes);
        });
    }
  }

  DEVICE void fetch(uint32_t* raw) const { loadWords<Form::words>(raw, ring.memory() + 2 * inputBytes + ring.warp * Form::words * 128); }

  DEVICE void multiply(float* c, uint32_t* a, const char* inputs, bool accumulate) const {
#if HOPPER
    UNROLL for (int i = 0; i < 16; i++) pin(a[i]);
    groupBegin();
    UNROLL for (int i = 0; i < 4; i++) groupMma<N>(c, a + 4 * i, inputs, i, accumulate || i > 0);
    groupCommit();
#else
    if (!accumulate) UNROLL for (int i = 0; i < N / 2; i++) c[i] = 0;
    int token = laneIndex() % 8, chunk = laneIndex() / 8;
    UNROLL for (int half = 0; half < 2; half++)
      UNROLL for (int n = 0; n < N / 8; n++) {
        uint32_t b[4];
        loadMatrices(b, inputs + (8 * n + token) * panelBytes + ((4 * half + chunk) ^ token) * 16);
        mma(c + 4 * n, a + 8 * half, b[0], b[1]);
        mma(c + 4 * n, a + 8 * half + 4, b[2], b[3]);
      }
#endif
  }

  // Each panel is decoded while the tensor cores work on the one before, from words
  // that were fetched earlier still: shared memory is busy, and slow to answer. Dense
  // weights have no decoding, and no registers to spare.
  DEVICE void sum(float* total, int steps) {
    constexpr bool early = Form::words < 32 && (N > 32 || Form::words <= 12);
    float c[N / 2] = {};
    uint32_t raw[Form::words], first[16], second[16];
    Barrier* used = ring.emptied();
    ring.awaitFilled();
    fetch(raw);
    Form::decode(first, raw, 0);
#pragma unroll 1
    for (int left = steps; left > 0;) {
      bool started = false;
      int end = max(left - p.sliceSteps, 0);
#pragma unroll 1
      do {
        const char* inputs = ring.memory();
        multiply(c, first, inputs, started);
        groupAwait<1>();
        ring.release(used, started);
        if (!early) fetch(raw);
        Form::decode(second, raw, 1);
        if (!early) multiply(c, second, inputs + inputBytes, true);
        used = ring.emptied(), started = true;
        ring.advance();
        if (--left) ring.awaitFilled();
        if (early && left) fetch(raw);
        if (early) multiply(c, second, inputs + inputBytes, true);
        groupAwait<1>();
        if (!early && left) fetch(raw);
        if (early || left) Form::decode(first, raw, 0);
      } while (left > end);
      groupAwait<0>();
      ring.release(used);
      UNROLL for (int i = 0; i < N / 2; i++) {
        pin(c[i]);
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
      UNROLL for (int r = 0; r < 2; r++)
        emit<Add, Surely>(p.dst.row(target), infos[r], total[i / 2 * 4 + 2 * r + i % 2], scale, target >= 0);
    }
  }

  DEVICE void consume() {
    for (int index = blockIdx.x, groups = groupCount(); index < groups * p.bands * p.apart; index += gridDim.x) {
      Item item = locate(index, groups);
      int row = (item.slice * p.bands + item.band) * bandRows + ring.warp * tileRows + laneIndex() / 4;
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
      bool whole = __all_sync(~0u, infos[0].place && infos[1].place && targets[N / 32 - 1] >= 0);
      if (!p.add) write<false, false>(total, infos, targets, scales);
      else if (whole) write<true, true>(total, infos, targets, scales);
      else write<true, false>(total, infos, targets, scales);
    }
  }

  DEVICE void run() { ring.template run<(N > 64)>([&] { produce(); }, [&] { consume(); }); }
};
