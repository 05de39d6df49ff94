// Routing for mixtures of experts.
#include "common.cuh"

// Each warp routes one row.
KERNEL(128) route(const View experts, const View shares, const View logits) {
  begin();
  int row = blockIdx.x * 4 + warpIndex();
  if (row >= logits.rows) return;
  uint64_t previous = ~0ull;
  float largest = 0, total = 0;
  for (int choice = 0; choice < experts.cols; choice++) {
    uint64_t best = 0;
#pragma unroll 8
    for (int i = laneIndex(); i < logits.cols; i += 32) {
      uint64_t rank = rankOf(logits.row(row)[i], i);
      if (rank < previous) best = Max()(best, rank);
    }
    previous = warpReduce(best, Max());
    if (choice == 0) largest = rankValue(previous);
    float weight = fastExp(rankValue(previous) - largest);
    total += weight;
    if (laneIndex() == choice % 32) experts.row(row)[choice] = rankIndex(previous), shares.row(row)[choice] = weight;
  }
  for (int choice = laneIndex(); choice < experts.cols; choice += 32) shares.row(row)[choice] /= total;
}

// One block gives every choice a slot, so that each group of `width` slots has one
// expert. Which slot is left to chance: no result depends on it.
KERNEL(1024) group(const View experts, int expertCount, int width, int* groupCount, int* groupExperts, int* slotRows, int* slotOf) {
  int *counts = (int*)dynamicShared(), *firstSlots = counts + expertCount, choices = experts.rows * experts.cols;
  SHARED int groups;
  auto expertOf = [&](int choice) { return (int)experts.row(choice / experts.cols)[choice % experts.cols]; };
  for (int e = threadIdx.x; e < expertCount; e += blockDim.x) counts[e] = 0;
  if (threadIdx.x == 0) groups = 0;
  __syncthreads();
  begin();
  for (int choice = threadIdx.x; choice < choices; choice += blockDim.x) slotOf[choice] = atomicAdd(&counts[expertOf(choice)], 1);
  __syncthreads();
  for (int e = threadIdx.x; e < expertCount; e += blockDim.x) {
    int needed = ceilDiv(counts[e], width), first = atomicAdd(&groups, needed);
    firstSlots[e] = first * width;
    for (int i = 0; i < needed; i++) groupExperts[first + i] = e;
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < groups * width; slot += blockDim.x) slotRows[slot] = -1;
  if (threadIdx.x == 0) *groupCount = groups;
  __syncthreads();
  for (int choice = threadIdx.x; choice < choices; choice += blockDim.x) slotRows[slotOf[choice] += firstSlots[expertOf(choice)]] = choice;
}

// Block (x, y) mixes 256 columns of row x.
KERNEL(256) mix(const View dst, const View outputs, const View shares, const View shared, const View sharedGate) {
  begin();
  int row = blockIdx.x, col = blockIdx.y * blockDim.x + threadIdx.x;
  if (col >= dst.cols) return;
  float sum = shared.data ? shared.row(row)[col] * sigmoid(*sharedGate.row(row)) : 0;
#pragma unroll 8
  for (int choice = 0; choice < shares.cols; choice++)
    sum = fmaf(shares.row(row)[choice], outputs.row(row * shares.cols + choice)[col], sum);
  dst.row(row)[col] += sum;
}
