// Gated DeltaNet in its recurrent form. One block takes one value head through one
// span, with the state in registers, so the state is read once and written once.
#include "batch.cuh"

constexpr int headSize = 128, taps = 4, threads = 256;
// Tokens are convolved, run and normalized this many at a time.
constexpr int chunk = 24;
// A head's slot is its state, then the last three inputs of its q, k and v. Heads
// that share a key each keep a copy, so that no block writes what another reads.
constexpr int stateFloats = headSize * headSize, historyFloats = (taps - 1) * 3 * headSize;
enum { query, key, value };

struct Layer {
  float* slots;
  const float *conv, *a, *timeBias, *norm;
  int keyHeads, valueHeads;
  float epsilon;
};

struct Tokens {
  float parts[3][chunk][headSize];  // the output replaces the value
  float history[taps - 1][3][headSize];
  float beta[chunk], decay[chunk];
};

struct Head {
  const Layer& layer;
  const View& projected;
  Span span;
  int index;
  Tokens& tokens;

  DEVICE float* slot(int i) const { return layer.slots + ((int64_t)i * layer.valueHeads + index) * (stateFloats + historyFloats); }
  DEVICE int channel(int part) const { return (part * layer.keyHeads + (part == value ? index : index % layer.keyHeads)) * headSize; }
  DEVICE int gateColumn() const { return (2 * layer.keyHeads + layer.valueHeads + index) * headSize; }

  // The convolution's input for a row of the span, or for one before it.
  DEVICE float4 input(int row, int part, int i) const {
    return load4(row < 0 ? &tokens.history[row + taps - 1][part][i] : projected.row(span.firstRow + row) + channel(part) + i);
  }

  // One warp makes one token's q, k or v.
  DEVICE void convolve(int row, int t, int part) const {
    int i = 4 * laneIndex();
    const float* weights = layer.conv + (channel(part) + i) * taps;
    float4 w[4], sum = splat4(0);
    UNROLL for (int c = 0; c < 4; c++) w[c] = load4(weights + c * taps);
    sum = fma4(input(row - 3, part, i), {w[0].x, w[1].x, w[2].x, w[3].x}, sum);
    sum = fma4(input(row - 2, part, i), {w[0].y, w[1].y, w[2].y, w[3].y}, sum);
    sum = fma4(input(row - 1, part, i), {w[0].z, w[1].z, w[2].z, w[3].z}, sum);
    sum = silu(fma4(input(row, part, i), {w[0].w, w[1].w, w[2].w, w[3].w}, sum));
    float unit = rsqrtf(warpReduce(dot(sum, sum), Sum()) + layer.epsilon);
    *(float4*)&tokens.parts[part][t][i] = sum * (part == value ? 1 : part == key ? unit : unit * 0.08838834764831845f);
  }

  DEVICE void gates(int row, int t) const {
    const float* beta = projected.row(span.firstRow + row) + 2 * (layer.keyHeads + layer.valueHeads) * headSize + index;
    float x = beta[layer.valueHeads] + layer.timeBias[index];
    tokens.beta[t] = sigmoid(*beta);
    tokens.decay[t] = expf(layer.a[index] * (x > 20 ? x : log1pf(expf(x))));
  }

  // A thread holds 16 of the state's rows, in 4 columns. Eight lanes share the columns.
  DEVICE void recur(float4* state, int t) const {
    int first = laneIndex() % 8 * 4, column = threadIdx.x / 8 * 4;
    auto rows = [&](int part, float* values) {
      UNROLL for (int i = 0; i < 4; i++) *(float4*)(values + 4 * i) = load4(&tokens.parts[part][t][32 * i + first]);
    };
    alignas(16) float k[16], q[16];
    rows(key, k);
    float4 recalled = splat4(0), out = splat4(0), decay = splat4(tokens.decay[t]), v = load4(&tokens.parts[value][t][column]);
    UNROLL for (int i = 0; i < 16; i++) recalled = fma4(state[i], splat4(k[i]), recalled);
    recalled = {warpReduce<8>(recalled.x, Sum()), warpReduce<8>(recalled.y, Sum()), warpReduce<8>(recalled.z, Sum()), warpReduce<8>(recalled.w, Sum())};
    rows(query, q);
    UNROLL for (int i = 0; i < 16; i++) state[i] = state[i] * decay;
    float4 update = fma4(recalled, decay * -1.0f, v) * tokens.beta[t];
    UNROLL for (int i = 0; i < 16; i++) {
      state[i] = fma4(update, splat4(k[i]), state[i]);
      out = fma4(state[i], splat4(q[i]), out);
    }
    // Lanes halve the columns that they sum at each exchange.
    bool upper = laneIndex() & 4, odd = laneIndex() & 2;
    float a = (upper ? out.z : out.x) + __shfl_xor_sync(~0u, upper ? out.x : out.z, 4);
    float b = (upper ? out.w : out.y) + __shfl_xor_sync(~0u, upper ? out.y : out.w, 4);
    float sum = warpReduce<2>((odd ? b : a) + __shfl_xor_sync(~0u, odd ? a : b, 2), Sum());
    __syncwarp();
    if (laneIndex() % 2 == 0) tokens.parts[value][t][column + laneIndex() % 8 / 2] = sum;
  }

  DEVICE void store(float* to, const float4* state, int row) const {
    UNROLL for (int i = 0; i < 16; i++) __stcs((float4*)to + i * threads + threadIdx.x, state[i]);
    for (int i = threadIdx.x; i < historyFloats / 4; i += threads) ((float4*)(to + stateFloats))[i] = input(row - 2 + i / 96, i / 32 % 3, i % 32 * 4);
  }

  DEVICE void normalize(const View& dst, int row, int t) const {
    int i = 4 * laneIndex();
    float4 gate = load4(projected.row(span.firstRow + row) + gateColumn() + i), out = load4(&tokens.parts[value][t][i]);
    float factor = rsqrtf(warpReduce(dot(out, out), Sum()) / headSize + layer.epsilon);
    *(float4*)(dst.row(span.firstRow + row) + index * headSize + i) = out * factor * load4(layer.norm + i) * silu(gate);
  }

  DEVICE void prefetchRows(int first) const {
    int row = first + threadIdx.x / 4, part = threadIdx.x % 4;
    if (row < min(span.rows, first + chunk)) prefetch(projected.row(span.firstRow + row) + (part < 3 ? channel(part) : gateColumn()), 4 * headSize);
  }
};

// Block x runs one value head through span x / valueHeads.
KERNEL(threads, 2) recur(const View dst, const View projected, const Layer layer, const Batch batch) {
  SHARED Tokens tokens;
  const Head head{layer, projected, batch.span(blockIdx.x / layer.valueHeads), (int)(blockIdx.x % layer.valueHeads), tokens};
  const Span& span = head.span;
  const float* from = span.position ? head.slot(span.load) : nullptr;
  // With few spans, the kernel before is still running and memory is idle.
  if (threadIdx.x == 0 && from && batch.spans <= 8) prefetch(from, 4 * (stateFloats + historyFloats));
  if (threadIdx.x < 3) prefetch(layer.conv + head.channel(threadIdx.x) * taps, 4 * taps * headSize);
  begin();

  for (int i = threadIdx.x; i < historyFloats / 4; i += threads) copyAsync((float4*)tokens.history + i, from ? from + stateFloats + 4 * i : layer.conv, from);
  float4 state[16];
  UNROLL for (int i = 0; i < 16; i++) state[i] = from ? __ldcs((const float4*)from + i * threads + threadIdx.x) : splat4(0);
  head.prefetchRows(0);
  awaitCopies();
  for (int first = 0; first < span.rows; first += chunk) {
    int count = min(chunk, span.rows - first);
    __syncthreads();
    head.prefetchRows(first + chunk);
    if (warpIndex() == 7 && laneIndex() < count) head.gates(first + laneIndex(), laneIndex());
#pragma unroll 1
    for (int i = warpIndex(); i < 3 * count; i += threads / 32) head.convolve(first + i / 3, i / 3, i % 3);
    __syncthreads();
#pragma unroll 1
    for (int t = 0; t < count; t++) {
      head.recur(state, t);
      int stored = first + t - (span.rows - span.storeCount);
      if (stored >= 0) head.store(head.slot(batch.table[span.stores + stored]), state, first + t);
    }
    __syncthreads();
    for (int t = warpIndex(); t < count; t += threads / 32) head.normalize(dst, first + t, t);
  }
}
