// A ring of stages in shared memory, which one warp fills while eight others work.
#pragma once

#include "common.cuh"

template <int StageBytes>
struct Ring {
  static constexpr int workers = 8, maxStages = 8;

  int stages;
  char* start = dynamicShared();
  int warp = settled(warpIndex()), stage = 0, phase = 0;

  DEVICE char* memory() const { return start + stage * StageBytes; }
  DEVICE Barrier* filled() const { return (Barrier*)(start + stages * StageBytes) + stage; }
  DEVICE Barrier* emptied() const { return filled() + maxStages; }
  DEVICE void advance() {
    if (++stage == stages) stage = 0, phase ^= 1;
  }

  // Fills the next stage through copies(), which calls copy for every byte of it.
  template <class Copies>
  DEVICE void fill(Copies copies) {
    emptied()->await(phase ^ 1);
#if HOPPER
    filled()->expect(StageBytes);
    copies();
#else
    copies();
    filled()->arriveAfterCopies();
#endif
    advance();
  }

  DEVICE void copy(int at, const char* src, int bytes) const {
#if HOPPER
    filled()->copy(memory() + at, src, bytes);
#else
#pragma unroll 2
    for (int i = laneIndex() * 16; i < bytes; i += 512) copyAsync(memory() + at + i, src + i);
#endif
  }

  DEVICE void awaitFilled() const { filled()->await(phase); }

  // Says that this warp is done with the stage whose emptied() that was.
  static DEVICE void release(Barrier* used, bool wanted = true) {
    __syncwarp();
    if (wanted && laneIndex() == 0) used->arrive();
  }

  // With Large, Hopper's block has three more warps, which only give up registers.
  template <bool Large, class Produce, class Consume>
  DEVICE void run(Produce produce, Consume consume) {
    if (threadIdx.x < stages) {
      filled()[threadIdx.x].init(HOPPER ? 1 : 32);
      emptied()[threadIdx.x].init(workers);
    }
    __syncthreads();
    awaitPrevious();
    releaseNext();
    if (warp < workers) {
      if (Large) growRegisters<232>();
      consume();
    } else {
      if (Large) shrinkRegisters<40>();
      if (!HOPPER || threadIdx.x == workers * 32) produce();
      if (!HOPPER) awaitCopies();
    }
  }
};

// Numbers a grid of tiles so that blocks that run together share a few rows and a
// few columns, which then come from the L2 cache.
DEVICE void locateTile(int index, int rows, int cols, int& row, int& col) {
  int firstRow = index / (16 * cols) * 16, height = min(16, rows - firstRow);
  index -= firstRow * cols;
  row = firstRow + index % height, col = index / height;
}
