// Sampling and summed probabilities, a block to each row of logits. Probabilities
// that decide a draw are summed as integers, so their order does not matter.
#include "common.cuh"

constexpr int threads = 1024;

// A backend.Draw.
struct Draw {
  float temperature;
  int topK;
  float topP, uniform;
};

// Calls visit(logit, id) for this thread's share of a row, with many loads in flight.
template <class Visit>
DEVICE void scan(const float* logits, int cols, Visit visit) {
  constexpr int depth = 16;
  int id = threadIdx.x;
#pragma unroll 1
  for (; id + (depth - 1) * threads < cols; id += depth * threads) {
    float values[depth];
    UNROLL for (int i = 0; i < depth; i++) values[i] = logits[id + i * threads];
    UNROLL for (int i = 0; i < depth; i++) visit(values[i], id + i * threads);
  }
#pragma unroll 1
  for (; id < cols; id += threads) visit(logits[id], id);
}

// The sum of the values of the threads before this one, and of all.
DEVICE uint64_t sumBefore(uint64_t value, uint64_t& total) {
  SHARED uint64_t warps[32];
  uint64_t upTo = value;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    uint64_t other = __shfl_up_sync(~0u, upTo, distance);
    if (laneIndex() >= distance) upTo += other;
  }
  __syncthreads();
  if (laneIndex() == 31) warps[warpIndex()] = upTo;
  __syncthreads();
  total = warpReduce(warps[laneIndex()], Sum());
  return upTo - value + warpReduce(laneIndex() < warpIndex() ? warps[laneIndex()] : 0, Sum());
}

// Shared memory adds only 32 bits at a time without a retry loop.
DEVICE void addShared(uint64_t& sum, uint64_t amount) {
  uint32_t *halves = (uint32_t*)&sum, low = amount;
  if (uint32_t high = (amount + atomicAdd(halves, low)) >> 32) atomicAdd(halves + 1, high);
}

struct Sampler {
  const float* logits;
  int cols;
  float largest, inverseTemperature;
  float floor;  // the least logit that is still a candidate

  DEVICE uint64_t mass(float logit) const {
    return logit < floor ? 0 : (uint64_t)(fastExp((logit - largest) * inverseTemperature) * 0x1p40f);
  }

  // Raises the floor as far as leaves `count` candidates, or else that share of
  // their mass. It finds the key's bits from the top, ten at a time.
  DEVICE void narrow(int count, float share) {
    SHARED uint64_t bins[threads], found[2];
    uint64_t need = count;
    uint32_t prefix = 0, known = 0;
#pragma unroll 1
    for (int low = 22; known != ~0u; known = ~0u << low, low = max(low - 10, 0)) {
      bins[threadIdx.x] = 0;
      __syncthreads();
      scan(logits, cols, [&](float logit, int) {
        if (logit < floor) return;
        uint32_t key = orderedKey(logit);
        if ((key & known) != prefix) return;
        if (uint64_t amount = count ? 1 : mass(logit)) addShared(bins[(key & ~known) >> low], amount);
      });
      __syncthreads();
      uint32_t bin = threads - 1 - threadIdx.x;
      uint64_t total, mine = bins[bin], above = sumBefore(mine, total);
      if (!count && !known) need = min(max((uint64_t)ceil((double)total * share), (uint64_t)1), total);
      if (above < need && need <= above + mine) found[0] = bin, found[1] = need - above;
      __syncthreads();
      prefix |= (uint32_t)found[0] << low, need = found[1];
    }
    floor = keyValue(prefix);
  }

  // Picks by cumulative mass in id order. Warps sum a run of ids each, then the
  // block searches the run that holds the target.
  DEVICE void pick(int* token, float uniform) const {
    SHARED uint64_t found[2];
    int run = ceilDiv(cols, 32);
    uint64_t mine = 0, total;
#pragma unroll 8
    for (int id = warpIndex() * run + laneIndex(); id < min(cols, (warpIndex() + 1) * run); id += 32) mine += mass(logits[id]);
    uint64_t before = __shfl_sync(~0u, sumBefore(mine, total), 0), target = min((uint64_t)((double)total * uniform), total - 1);
    mine = warpReduce(mine, Sum());
    if (laneIndex() == 0 && before <= target && target < before + mine) found[0] = warpIndex(), found[1] = target - before;
    __syncthreads();
    int each = ceilDiv(run, threads), first = found[0] * run + threadIdx.x * each;
    int end = min(first + each, min(cols, ((int)found[0] + 1) * run));
    target = found[1], mine = 0;
    for (int id = first; id < end; id++) mine += mass(logits[id]);
    before = sumBefore(mine, total);
    for (int id = first; id < end && before <= target; id++)
      if ((before += mass(logits[id])) > target) *token = id;
  }
};

// Without draws, every row takes its largest logit.
KERNEL(threads) sample(int* tokens, const View logits, const Draw* draws) {
  begin();
  const float* row = logits.row(blockIdx.x);
  Draw draw = draws ? draws[blockIdx.x] : Draw{};
  float most = negativeInfinity();
  int mostId = 0;
  scan(row, logits.cols, [&](float logit, int id) {
    if (logit > most || logit != logit) most = logit, mostId = id;
  });
  uint64_t best = blockReduce(rankOf(most, mostId), Max(), (uint64_t)0);
  bool finite = fabsf(rankValue(best)) <= 3.4028235e38f;
  if (!finite || draw.temperature == 0) {
    if (threadIdx.x == 0) tokens[blockIdx.x] = finite ? rankIndex(best) : -1;
    return;
  }
  Sampler sampler{row, logits.cols, rankValue(best), fminf(1 / draw.temperature, 3e38f), negativeInfinity()};
  bool byCount = draw.topK > 0 && draw.topK < logits.cols;
  // The k-th largest of the threads' own largest logits rules out nearly all others.
  uint32_t bound = 0;
  for (uint32_t bit = byCount ? 1u << 31 : 0; bit; bit /= 2)
    if (__syncthreads_count(orderedKey(most) >= (bound | bit)) >= draw.topK) sampler.floor = keyValue(bound |= bit);
#pragma unroll 1
  for (int pass = 0; pass < 2; pass++)
    if (pass == 0 ? byCount : draw.topP > 0 && draw.topP < 1) sampler.narrow(pass == 0 ? draw.topK : 0, draw.topP);
  sampler.pick(tokens + blockIdx.x, draw.uniform);
}

KERNEL(threads) addSoftmax(const View dst, const int* to, const View logits, float inverseTemperature) {
  begin();
  if (to[blockIdx.x] < 0) return;
  const float* row = logits.row(blockIdx.x);
  float most = -3e38f, sum = 0, *sums = dst.row(to[blockIdx.x]);
  scan(row, logits.cols, [&](float logit, int) {
    float ratio = fastExp(-fabsf(logit - most) * inverseTemperature);
    sum = logit > most ? fmaf(sum, ratio, 1) : sum + ratio;
    most = fmaxf(most, logit);
  });
  float largest = blockReduce(most, Max(), most);
  float share = 1 / blockReduce(sum * fastExp((most - largest) * inverseTemperature), Sum(), 0.0f);
  scan(row, logits.cols, [&](float logit, int id) { store<true>(sums + id, fastExp((logit - largest) * inverseTemperature) * share); });
}
