// Gated DeltaNet in its recurrent form, with the state in registers.
//
// Short spans take one kernel, a block to each value head. Long ones take three, so
// that a head's columns can spread over four blocks. Both do the same arithmetic.
//
// Moving the state is most of the cost of decoding. So a single token only logs its
// update, the next ones replay the log, and the state is written when that is full.
#include "batch.cuh"

constexpr int headSize = 128, taps = 4;
// The most rows of a short span, and the rows that a long one loads at a time.
constexpr int chunk = 16;
constexpr int logLength = 5, quarters = 4;
enum { query, key, value };

// What one token did: state = state·decay + key·changeᵀ.
struct Update {
  float key[headSize], change[headSize], decay, unused[3];
};

// One value head's part of a slot. backend.DeltaNetConfig.SlotBytes states its size.
struct Slot {
  float state[headSize * headSize];
  // The last inputs of q, k and v. Heads that share a key each keep a copy, and each
  // quarter counts the log, so that no block writes what another reads.
  float history[taps - 1][3][headSize];
  int logged[quarters];
  Update log[logLength];
};

struct Layer {
  Slot* slots;
  const float *conv, *a, *timeBias, *norm;
  int keyHeads, valueHeads;
  float epsilon;
};

// One head's inputs to the recurrence for one token.
struct Token {
  float parts[3][headSize], beta, decay, unused[2];
};

// One value head of one span.
struct Head {
  const Layer& layer;
  const View& projected;
  const Batch& batch;
  Span span;
  int index;

  DEVICE Slot* slot(int i) const { return layer.slots + (int64_t)i * layer.valueHeads + index; }
  DEVICE Slot* source() const { return span.position ? slot(span.load) : nullptr; }
  // The slot that takes the state after a row, if any does.
  DEVICE Slot* target(int row) const {
    int i = row - (span.rows - span.storeCount);
    return i < 0 ? nullptr : slot(batch.table[span.stores + i]);
  }
  DEVICE int channel(int part) const { return (part * layer.keyHeads + (part == value ? index : index % layer.keyHeads)) * headSize; }

  // A lane's inputs to the convolution from a row of the span, or from one before it.
  DEVICE float4 input(int row, int part) const {
    const float* values = row < 0 ? slot(span.load)->history[row + taps - 1][part] : projected.row(span.firstRow + row) + channel(part);
    return row < 0 && !span.position ? splat4(0) : load4(values + 4 * laneIndex());
  }

  // One warp makes a token's q, k or v.
  DEVICE void convolve(float* dst, int row, int part) const {
    const float* weights = layer.conv + (channel(part) + 4 * laneIndex()) * taps;
    float4 w[4], x[taps];
    UNROLL for (int i = 0; i < 4; i++) w[i] = load4(weights + i * taps), x[i] = input(row - 3 + i, part);
    float4 sum = x[0] * float4{w[0].x, w[1].x, w[2].x, w[3].x};
    sum = fma4(x[1], {w[0].y, w[1].y, w[2].y, w[3].y}, sum);
    sum = fma4(x[2], {w[0].z, w[1].z, w[2].z, w[3].z}, sum);
    sum = silu(fma4(x[3], {w[0].w, w[1].w, w[2].w, w[3].w}, sum));
    float unit = rsqrtf(warpReduce(dot(sum, sum), Sum()) + layer.epsilon);
    ((float4*)dst)[laneIndex()] = sum * (part == value ? 1 : part == key ? unit : unit * 0.08838834764831845f);
  }

  DEVICE void gates(float* betaAndDecay, int row) const {
    const float* beta = projected.row(span.firstRow + row) + 2 * (layer.keyHeads + layer.valueHeads) * headSize + index;
    float x = beta[layer.valueHeads] + layer.timeBias[index];
    *(float2*)betaAndDecay = {sigmoid(*beta), expf(layer.a[index] * (x > 20 ? x : log1pf(expf(x))))};
  }

  // One warp stores one part's histories. It reads the old one before it writes any.
  DEVICE void storeHistory(int part) const {
    int first = span.rows - span.storeCount;
    float4 older = input(first - 2, part), old = input(first - 1, part);
    for (int row = first; row < span.rows; row++) {
      float4 last[taps - 1] = {older, old, input(row, part)};
      UNROLL for (int i = 0; i < taps - 1; i++) ((float4*)target(row)->history[i][part])[laneIndex()] = last[i];
      older = old, old = last[2];
    }
  }

  DEVICE float4 outputWeights(int row) const {
    const float* gate = projected.row(span.firstRow + row) + (2 * layer.keyHeads + layer.valueHeads + index) * headSize;
    return load4(layer.norm + 4 * laneIndex()) * silu(load4(gate + 4 * laneIndex()));
  }

  // One warp normalizes one token's output.
  DEVICE void normalize(float* dst, const float* output, float4 weights) const {
    float4 out = load4(output + 4 * laneIndex());
    ((float4*)dst)[laneIndex()] = out * rsqrtf(warpReduce(dot(out, out), Sum()) / headSize + layer.epsilon) * weights;
  }
};

template <int Count>
struct alignas(4 * Count) Floats {
  float at[Count];
};

// A thread's part of a state: 16 rows of Cols columns. Lanes 4 apart share columns.
template <int Cols>
struct State {
  int column;
  Floats<Cols> rows[16];

  DEVICE Floats<Cols>* stored(Slot* slot, int i) const {
    return (Floats<Cols>*)(slot->state + i * 8 * headSize + column / 16 * headSize + laneIndex() / 4 * 16 + column % 16);
  }
  DEVICE void load(Slot* slot) {
    UNROLL for (int i = 0; i < 16; i++) rows[i] = slot ? *stored(slot, i) : Floats<Cols>{};
  }
  DEVICE void store(Slot* slot) const {
    UNROLL for (int i = 0; i < 16; i++) *stored(slot, i) = rows[i];
    if (column % (headSize / quarters) == 0 && laneIndex() == 0) slot->logged[column / (headSize / quarters)] = 0;
  }

  // This thread's rows of a key or a query.
  static DEVICE void gather(float* dst, const float* vector) {
    UNROLL for (int i = 0; i < 4; i++) *(float4*)(dst + 4 * i) = load4(vector + 32 * i + laneIndex() / 4 * 4);
  }

  DEVICE Floats<Cols> times(const float* vector) const {
    Floats<Cols> sums{};
    UNROLL for (int i = 0; i < 16; i++)
      UNROLL for (int c = 0; c < Cols; c++) sums.at[c] = fmaf(rows[i].at[c], vector[i], sums.at[c]);
    UNROLL for (int distance = 4; distance < 32; distance *= 2)
      UNROLL for (int c = 0; c < Cols; c++) sums.at[c] += __shfl_xor_sync(~0u, sums.at[c], distance);
    return sums;
  }

  DEVICE void apply(const float* k, Floats<Cols> change, float decay) {
    UNROLL for (int i = 0; i < 16; i++)
      UNROLL for (int c = 0; c < Cols; c++) rows[i].at[c] = fmaf(change.at[c], k[i], rows[i].at[c] * decay);
  }

  DEVICE void replay(const Update* log, int count) {
#pragma unroll 1
    for (int i = 0; i < count; i++) {
      alignas(16) float k[16];
      gather(k, log[i].key);
      apply(k, *(const Floats<Cols>*)(log[i].change + column), log[i].decay);
    }
  }

  // Takes one token and returns its change.
  DEVICE Floats<Cols> advance(const Token& token) {
    alignas(16) float k[16];
    gather(k, token.parts[key]);
    Floats<Cols> change = times(k), v = *(const Floats<Cols>*)(token.parts[value] + column);
    UNROLL for (int c = 0; c < Cols; c++) change.at[c] = fmaf(change.at[c], -token.decay, v.at[c]) * token.beta;
    apply(k, change, token.decay);
    return change;
  }

  DEVICE Floats<Cols> output(const Token& token) const {
    alignas(16) float q[16];
    gather(q, token.parts[query]);
    return times(q);
  }
};

// Block x takes one value head through span x / valueHeads, which is short.
KERNEL(256, 2) decode(const View dst, const View projected, const Layer layer, const Batch batch, int ahead) {
  SHARED Token tokens[chunk];
  SHARED float outputs[chunk][headSize];
  SHARED Update log[logLength];
  const Head head{layer, projected, batch, batch.span(blockIdx.x / layer.valueHeads), (int)(blockIdx.x % layer.valueHeads)};
  const int rows = head.span.rows, warp = warpIndex();
  Slot *source = head.source(), *last = head.target(rows - 1);
  // With few spans, the kernel before is still running.
  if (threadIdx.x == 0 && batch.spans <= 8) {
    if (source) prefetch(source, sizeof(Slot));
    UNROLL for (int part = 0; part < 3; part++) prefetch(layer.conv + head.channel(part) * taps, 4 * taps * headSize);
  }
  begin();

  int logged = source ? source->logged[0] : 0;
  State<4> state{16 * warp + 4 * (laneIndex() % 4)};
  state.load(source);
  // Memory would idle while blocks compute, so each fetches the state of one `ahead`.
  if (int later = blockIdx.x + ahead; threadIdx.x == 224 && later < gridDim.x)
    if (Slot* slot = Head{layer, projected, batch, batch.span(later / layer.valueHeads), later % layer.valueHeads}.source())
      prefetch(slot, sizeof(Slot) - sizeof(Slot::log));
  if (warp == 3 && laneIndex() < rows) head.gates(&tokens[laneIndex()].beta, laneIndex());
  if (warp >= 4)
    for (int i = threadIdx.x - 128; i < logged * sizeof(Update) / 16; i += 128) copyAsync((float4*)log + i, (float4*)source->log + i);
#pragma unroll 1
  for (int i = warp; i < 3 * rows; i += 8) head.convolve(tokens[i / 3].parts[i % 3], i / 3, i % 3);
  // The last warps have no convolution to do for a single token.
  int mine = 7 - warp;
  float4 weights = mine < rows ? head.outputWeights(mine) : splat4(0);
  awaitCopies();
  __syncthreads();

  state.replay(log, logged);
  bool logs = rows == 1 && source && last == source && logged < logLength;
#pragma unroll 1
  for (int row = 0; row < rows; row++) {
    Floats<4> change = state.advance(tokens[row]), output = state.output(tokens[row]);
    if (laneIndex() < 4) *(Floats<4>*)(outputs[row] + state.column) = output;
    if (logs) {
      Update& update = source->log[logged];
      if (laneIndex() < 4) *(Floats<4>*)(update.change + state.column) = change;
      if (threadIdx.x < headSize) update.key[threadIdx.x] = tokens[0].parts[key][threadIdx.x];
      if (threadIdx.x < quarters) source->logged[threadIdx.x] = logged + 1, update.decay = tokens[0].decay;
    } else if (Slot* target = head.target(row)) {
      state.store(target);
    }
  }
  __syncthreads();
  if (warp < 3) head.storeHistory(warp);
  for (int row = mine; row < rows; row += 8)
    head.normalize(dst.row(head.span.firstRow + row) + head.index * headSize, outputs[row],
                   row == mine ? weights : head.outputWeights(row));
}

// The rest is for long spans. A row of `mixed` is q, k and v after the convolution,
// then four values for each value head that start with its beta and decay.

// Block (x, y) takes row x. Each warp takes one head of q, k or v.
KERNEL(256) convolve(const View mixed, const View projected, const Layer layer, const Batch batch) {
  int row = blockIdx.x, at = 8 * blockIdx.y + warpIndex(), part = min(at / layer.keyHeads, (int)value);
  int heads = 2 * layer.keyHeads + layer.valueHeads;
  const Head head{layer, projected, batch, batch.spanOfRow(row), at - part * layer.keyHeads};
  begin();
  if (head.span.rows <= chunk) return;
  if (at < heads) head.convolve(mixed.row(row) + at * headSize, row - head.span.firstRow, part);
  if (blockIdx.y == 0)
    for (int i = threadIdx.x; i < layer.valueHeads; i += blockDim.x)
      Head{layer, projected, batch, head.span, i}.gates(mixed.row(row) + heads * headSize + 4 * i, row - head.span.firstRow);
}

// Block x takes a quarter of one value head's columns through one span.
KERNEL(128, 4) sweep(const View dst, const View projected, const Layer layer, const Batch batch, const View mixed) {
  constexpr int width = headSize / quarters;
  Token(*tokens)[chunk] = (Token(*)[chunk])dynamicShared();
  int quarter = blockIdx.x % quarters, whole = blockIdx.x / quarters, lane = laneIndex();
  const Head head{layer, projected, batch, batch.span(batch.firstLong + whole / layer.valueHeads), whole % layer.valueHeads};
  const int rows = head.span.rows, plain = rows - head.span.storeCount;
  // A lane copies 16 bytes of q and of k; a few also copy v and the gates.
  const int queryAt = head.channel(query) + 4 * lane, keyAt = head.channel(key) + 4 * lane;
  const int restTo = lane < width / 4 ? quarter * width + 4 * lane : headSize;
  const int restAt = lane < width / 4 ? head.channel(value) + restTo : (2 * layer.keyHeads + layer.valueHeads) * headSize + 4 * head.index;
  auto load = [&](int first) {
    UNROLL for (int i = 0; i < chunk / 4; i++) {
      int t = warpIndex() + 4 * i;
      if (first + t >= rows) break;
      const float* row = mixed.row(head.span.firstRow + first + t);
      float* token = (float*)&tokens[first / chunk % 2][t];
      copyAsync(token + query * headSize + 4 * lane, row + queryAt);
      copyAsync(token + key * headSize + 4 * lane, row + keyAt);
      if (lane <= width / 4) copyAsync(token + value * headSize + restTo, row + restAt);
    }
  };
  begin();
  load(0);
  State<2> state{quarter * width + 8 * warpIndex() + 2 * (lane % 4)};
  Slot* source = head.source();
  state.load(source);
  if (source) state.replay(source->log, source->logged[quarter]);
  if (quarter == 0 && warpIndex() < 3) head.storeHistory(warpIndex());

  float* output = dst.row(head.span.firstRow) + head.index * headSize + state.column;
  // Lanes that share columns all write them, since a branch would keep one token's
  // output from overlapping the next one's update.
  auto take = [&](const Token& token) {
    state.advance(token);
    *(Floats<2>*)output = state.output(token);
    output += dst.stride;
  };
#pragma unroll 1
  for (int first = 0; first < rows; first += chunk) {
    awaitCopies();
    __syncthreads();
    load(first + chunk);
    const Token* loaded = tokens[first / chunk % 2];
    int t = 0;
#pragma unroll 1
    for (; t + 4 <= min(chunk, plain - first); t += 4)
      UNROLL for (int i = 0; i < 4; i++) take(loaded[t + i]);
#pragma unroll 1
    for (; t < min(chunk, rows - first); t++) {
      take(loaded[t]);
      if (Slot* target = head.target(first + t)) state.store(target);
    }
  }
}

// Block (x, y) normalizes row x of dst in place, a warp to each value head.
KERNEL(256) normalize(const View dst, const View projected, const Layer layer, const Batch batch) {
  const Head head{layer, projected, batch, Span{}, (int)(8 * blockIdx.y + warpIndex())};
  bool isLong = !batch.firstLong || batch.spanOfRow(blockIdx.x).rows > chunk;
  begin();
  float* output = dst.row(blockIdx.x) + head.index * headSize;
  if (isLong && head.index < layer.valueHeads) head.normalize(output, output, head.outputWeights(blockIdx.x));
}
