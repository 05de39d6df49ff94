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
  const RowInfo* rows;      // null: row i is column i, unscaled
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
  // 1, or the number of slices if the wide kernel takes them apart. It then writes their
  // plain sums side by side, for slices.cu to add.
  int apart;
  int sliceBits;  // the thin kernel gives a tile 1 << sliceBits warps
  // Each block of the thin kernel prefetches this much of the weights that come next.
  int followingBytes;
  const char* following;
};

DEVICE RowInfo rowInfo(const Product& p, int row) {
  return p.rows ? p.rows[row] : RowInfo{1, 0, row + 1};
}

template <bool Add, bool Surely = false>
DEVICE void emit(float* row, const RowInfo& info, float sum, float inputScale, bool wanted = true) {
  float value = fmaf(sum * info.scale, inputScale, info.bias);
  if (Surely || (wanted && info.place)) store<Add>(row + info.place - 1, value);
}

template <int Words>
DEVICE void loadWords(uint32_t* raw, const char* tile) {
  UNROLL for (int i = 0; i + 4 <= Words; i += 4) {
    uint4 four = *(const uint4*)(tile + 4 * wordIndex(i, Words, laneIndex()));
    raw[i] = four.x, raw[i + 1] = four.y, raw[i + 2] = four.z, raw[i + 3] = four.w;
  }
  UNROLL for (int i = Words / 4 * 4; i < Words; i++) raw[i] = *(const uint32_t*)(tile + 4 * wordIndex(i, Words, laneIndex()));
}
