// Paged grouped-query attention on tensor cores.
//
// A query sums its keys in blocks of 32 with a running softmax, starts afresh every
// 256 positions, and folds those splits' results together in order. The positions
// alone fix all of that, so it does not matter whether one block of threads takes
// the splits in turn or many take them at once.
#pragma once

#include "batch.cuh"

constexpr int blockKeys = 32, splitKeys = 256;

struct Layer {
  uint16_t* cache;  // by page, key head, key or value, then position
  const float *queryNorm, *keyNorm, *frequencies;
  int heads, kvHeads, pairs, adjacent, gated;
  float epsilon;
};

struct Work {
  View dst, qkv;
  uint16_t* queries;  // by row, then head; normalized, rotated and scaled
  // By split if `apart`, then row, then head: the size of a head, its largest score
  // and its sum of weights.
  float* partials;
  int apart;
};

// A tile is queries that share a key head: consecutive tokens' heads. Each of four
// warps takes 16 of them, or with Few, all take the same 16 and a quarter of the values.
template <int D, bool Few = false>
struct Attention {
  static constexpr int tileQueries = Few ? 16 : 64, width = Few ? D / 4 : D;
  static constexpr int partialFloats = D + 4, rowBytes = 2 * D, chunks = D / 8;

  static DEVICE int firstQuery() { return Few ? 0 : 16 * warpIndex(); }
  static DEVICE int firstValue() { return Few ? width * warpIndex() : 0; }

  const Work& work;
  const Layer& layer;
  const Batch& batch;

  DEVICE uint16_t* cached(const Span& span, int position, int kvHead, int isValue) const {
    int64_t page = batch.table[span.pages + position / pageTokens];
    return layer.cache + (((page * layer.kvHeads + kvHead) * 2 + isValue) * pageTokens + position % pageTokens) * D;
  }

  DEVICE float* partial(int split, int row, int head) const {
    return work.partials + (((int64_t)split * batch.rows + row) * layer.heads + head) * partialFloats;
  }

  DEVICE const float* gates(int row, int head) const { return work.qkv.row(row) + (2 * head + 1) * D; }

  // Block (x, y) takes row x. Each warp takes one head of its queries, keys or values.
  DEVICE void store() const {
    SHARED float heads[4][D];
    int row = blockIdx.x, head = 4 * blockIdx.y + warpIndex(), kvHead = head - layer.heads, lane = laneIndex();
    Span span = batch.spanOfRow(row);
    int position = span.position + row - span.firstRow;
    bool isQuery = kvHead < 0, isValue = kvHead >= layer.kvHeads, idle = kvHead >= 2 * layer.kvHeads;
    uint16_t* dst = isQuery ? work.queries + ((int64_t)row * layer.heads + head) * D
                            : cached(span, position, kvHead % layer.kvHeads, isValue);
    const float* norm = isQuery ? layer.queryNorm : isValue ? nullptr : layer.keyNorm;
    float x[D / 32], weights[D / 32], squares = 0, *values = heads[warpIndex()];
    UNROLL for (int i = 0; i < D / 32; i++) weights[i] = norm ? norm[32 * i + lane] : 1;
    begin();
    if (idle) return;
    const float* src = work.qkv.row(row) + (isQuery ? head << layer.gated : (layer.heads << layer.gated) + kvHead) * D;
    UNROLL for (int i = 0; i < D / 32; i++) x[i] = src[32 * i + lane];
    UNROLL for (int i = 0; i < D / 32; i++) squares = fmaf(x[i], x[i], squares);
    float factor = norm ? rsqrtf(warpReduce(squares, Sum()) / D + layer.epsilon) : 1;
    // Scores come out as powers of two.
    if (isQuery) factor *= log2e * rsqrtf((float)D);
    UNROLL for (int i = 0; i < D / 32; i++) values[32 * i + lane] = x[i] * factor * weights[i];
    __syncwarp();
#pragma unroll 1
    for (int pair = lane; pair < (isValue ? 0 : layer.pairs); pair += 32) {
      float sine, cosine;
      sincosf(position * layer.frequencies[pair], &sine, &cosine);
      float &a = values[layer.adjacent ? 2 * pair : pair], &b = values[layer.adjacent ? 2 * pair + 1 : pair + layer.pairs];
      float turned = a * cosine - b * sine;
      b = a * sine + b * cosine;
      a = turned;
    }
    __syncwarp();
    auto finite = [](float v) { return fabsf(v) > 65504 ? copysignf(65504, v) : v; };
    UNROLL for (int i = 2 * lane; i < D; i += 64) *(uint32_t*)(dst + i) = packHalves(finite(values[i]), finite(values[i + 1]));
  }

  // The running softmax of one query, and how to fold a later split into it.
  struct Fold {
    float largest, weights, keep = 0, take = 1;

    DEVICE void add(float splitLargest, float splitWeights) {
      float most = fmaxf(largest, splitLargest);
      keep = fastExp2(largest - most), take = fastExp2(splitLargest - most);
      largest = most, weights = sum(weights, splitWeights);
    }
    DEVICE float share() const { return fastInverse(weights); }
    DEVICE float sum(float before, float split) const { return fmaf(before, keep, split * take); }
  };

  // Rows of shared memory are swizzled, so that eight rows' chunks load at once.
  static DEVICE char* chunkAt(char* rows, int row, int chunk) { return rows + row * rowBytes + (chunk ^ row % 8) * 16; }

  // A warp's 16 queries. A lane has two of them, and a quarter of their outputs.
  struct Queries {
    int positions[2];  // -1 for padding
    float largest[2], weights[2], sums[width / 2];

    DEVICE void reset() {
      UNROLL for (int r = 0; r < 2; r++) largest[r] = -1e30f, weights[r] = 0;
      UNROLL for (int i = 0; i < width / 2; i++) sums[i] = 0;
    }

    DEVICE void add(char* queries, char* keys, char* values, int firstKey) {
      int lane = laneIndex();
      float scores[blockKeys / 2] = {};
      UNROLL for (int k = 0; k < D / 16; k++) {
        uint32_t a[4], b[4];
        loadMatrices(a, chunkAt(queries, lane % 16, 2 * k + lane / 16));
        UNROLL for (int n = 0; n < blockKeys / 16; n++) {
          loadMatrices(b, chunkAt(keys, 16 * n + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
          mma(scores + 8 * n, a, b[0], b[1]);
          mma(scores + 8 * n + 4, a, b[2], b[3]);
        }
      }
      float most[2] = {largest[0], largest[1]}, keep[2];
      UNROLL for (int i = 0; i < blockKeys / 2; i++) {
        if (firstKey + i / 4 * 8 + lane % 4 * 2 + i % 2 > positions[i / 2 % 2]) scores[i] = negativeInfinity();
        most[i / 2 % 2] = fmaxf(most[i / 2 % 2], scores[i]);
      }
      UNROLL for (int r = 0; r < 2; r++) {
        most[r] = warpReduce<4>(most[r], Max());
        keep[r] = fastExp2(largest[r] - most[r]);
        largest[r] = most[r], weights[r] *= keep[r];
      }
      uint32_t shares[blockKeys / 4];
      UNROLL for (int i = 0; i < blockKeys / 4; i++) {
        float low = fastExp2(scores[2 * i] - most[i % 2]), high = fastExp2(scores[2 * i + 1] - most[i % 2]);
        weights[i % 2] += low + high;
        shares[i] = packHalves(low, high);
      }
      UNROLL for (int i = 0; i < width / 2; i++) sums[i] *= keep[i / 2 % 2];
      UNROLL for (int k = 0; k < blockKeys / 16; k++)
        UNROLL for (int n = 0; n < width / 16; n++) {
          uint32_t b[4];
          loadMatrices<true>(b, chunkAt(values, 16 * k + lane % 16, firstValue() / 8 + 2 * n + lane / 16));
          mma(sums + 8 * n, shares + 4 * k, b[0], b[1]);
          mma(sums + 8 * n + 4, shares + 4 * k, b[2], b[3]);
        }
    }
  };

  // Hands on one of a lane's two queries at the end of a split.
  template <int R>
  DEVICE void finishSplit(Queries& q, Fold& fold, int split, int row, int head) const {
    float weights = warpReduce<4>(q.weights[R], Sum());
    if (q.positions[R] < split * splitKeys) return;
    float *mine = partial(work.apart ? split : 0, row, head), *sums = q.sums + 2 * R;
    int first = firstValue() + laneIndex() % 4 * 2;
    if (work.apart || split == 0) {
      fold = {q.largest[R], weights};
    } else {
      fold.add(q.largest[R], weights);
      UNROLL for (int n = 0; n < width / 8; n++) {
        float2 before = *(float2*)(mine + 8 * n + first);
        sums[4 * n] = fold.sum(before.x, sums[4 * n]), sums[4 * n + 1] = fold.sum(before.y, sums[4 * n + 1]);
      }
    }
    if (!work.apart && q.positions[R] < (split + 1) * splitKeys) {
      UNROLL for (int i = 0; i < width / 4; i++) sums[i / 2 * 4 + i % 2] *= fold.share();
      if (layer.gated)
        UNROLL for (int i = 0; i < width / 4; i++) sums[i / 2 * 4 + i % 2] *= sigmoid(gates(row, head)[i / 2 * 8 + first + i % 2]);
      mine = work.dst.row(row) + head * D;
    } else if (first == 0) {
      mine[D] = fold.largest, mine[D + 1] = fold.weights;
    }
    UNROLL for (int n = 0; n < width / 8; n++) *(float2*)(mine + 8 * n + first) = {sums[4 * n], sums[4 * n + 1]};
  }

  // Long span i's tiles start at i + its first query / tileQueries, which leaves room for
  // them all and lets the grid depend on the numbers of rows and spans alone. With
  // Few, every short span is one tile.
  DEVICE Span findSpan(int& tile, int group) const {
    if (Few) {
      Span span = batch.span(tile);
      tile = 0;
      return span;
    }
    int low = batch.firstLong, high = batch.spans, shortRows = batch.span(low).rowsBefore;
    auto firstTile = [&](int i) { return i - batch.firstLong + (batch.span(i).rowsBefore - shortRows) * group / tileQueries; };
    while (high - low > 1) (firstTile((low + high) / 2) <= tile ? low : high) = (low + high) / 2;
    tile -= firstTile(low);
    return batch.span(low);
  }

  // Block (x, y) takes one tile and key head through split y, or through all splits.
  // Late tiles have the most keys, so they start first.
  DEVICE void attend() const {
    int group = layer.heads / layer.kvHeads, kvHead = blockIdx.x % layer.kvHeads, tile = (gridDim.x - 1 - blockIdx.x) / layer.kvHeads;
    Span span = findSpan(tile, group);
    int first = tile * tileQueries, count = min(tileQueries, span.rows * group - first);
    int end = count > 0 ? span.position + (first + count - 1) / group + 1 : 0, start = blockIdx.y * splitKeys;
    if (work.apart) end = min(end, start + splitKeys);
    if (Few && batch.spans <= 8 && threadIdx.x < 8 && start + threadIdx.x / 2 * pageTokens < end)
      prefetch(cached(span, start + threadIdx.x / 2 * pageTokens, kvHead, threadIdx.x % 2), pageTokens * rowBytes);
    begin();
    if (start >= end) return;

    auto rowOf = [&](int query) { return span.firstRow + (first + query) / group; };
    auto headOf = [&](int query) { return kvHead * group + (first + query) % group; };
    char *queries = dynamicShared(), *blocks = queries + tileQueries * rowBytes;
    auto blockAt = [&](int key, int isValue) { return blocks + (key / blockKeys % 2 * 2 + isValue) * blockKeys * rowBytes; };
    // Keys past the end may be another sequence's, and not even finite.
    const uint16_t* keys = cached(span, start, kvHead, 0);
    auto load = [&](int key) {
      UNROLL for (int isValue = 0; isValue < 2; isValue++)
        UNROLL for (int i = 0; i < blockKeys * chunks / 128; i++) {
          int at = threadIdx.x + 128 * i;
          char* dst = chunkAt(blockAt(key, isValue), at / chunks, at % chunks);
          copyAsync(dst, keys + isValue * pageTokens * D + 8 * at, key + at / chunks < end);
        }
      if (key + blockKeys < end) keys = cached(span, key + blockKeys, kvHead, 0);
    };
    load(start);
#pragma unroll 1
    for (int i = threadIdx.x; i < ceilDiv(count, 16) * 16 * chunks; i += 128) {
      int query = min(i / chunks, count - 1);
      const uint16_t* src = work.queries + ((int64_t)rowOf(query) * layer.heads + headOf(query)) * D;
      copyAsync(chunkAt(queries, i / chunks, i % chunks), src + i % chunks * 8);
    }

    Queries q;
    Fold folds[2];
    int mine = firstQuery() + laneIndex() / 4;
    UNROLL for (int r = 0; r < 2; r++) q.positions[r] = mine + 8 * r < count ? span.position + (first + mine + 8 * r) / group : -1;
    bool active = firstQuery() < count;
#pragma unroll 1
    for (int key = start; key < end;) {
      int split = key / splitKeys;
      q.reset();
#pragma unroll 1
      for (; key < min(end, (split + 1) * splitKeys); key += blockKeys) {
        awaitCopies();
        __syncthreads();
        if (key + blockKeys < end) load(key + blockKeys);
        if (active) q.add(queries + firstQuery() * rowBytes, blockAt(key, 0), blockAt(key, 1), key);
      }
      if (!active) continue;
      finishSplit<0>(q, folds[0], split, rowOf(mine), headOf(mine));
      finishSplit<1>(q, folds[1], split, rowOf(mine + 8), headOf(mine + 8));
    }
  }

  // Block (x, y) folds the splits of row x and head y, a thread to each value.
  DEVICE void combine() const {
    int row = blockIdx.x, head = blockIdx.y;
    Span span = batch.spanOfRow(row);
    int splits = (span.position + row - span.firstRow) / splitKeys + 1;
    begin();
    const float* first = partial(0, row, head);
    Fold fold{first[D], first[D + 1]};
    float sum = first[threadIdx.x], gate = layer.gated ? sigmoid(gates(row, head)[threadIdx.x]) : 1;
#pragma unroll 8
    for (int split = 1; split < splits; split++) {
      const float* next = partial(split, row, head);
      fold.add(next[D], next[D + 1]);
      sum = fold.sum(sum, next[threadIdx.x]);
    }
    work.dst.row(row)[head * D + threadIdx.x] = sum * fold.share() * gate;
  }
};

#define ATTENTION_PARAMETERS const Work work, const Layer layer, const Batch batch
#define ATTENTION_KERNELS(D)                                                                          \
  KERNEL(128) store(ATTENTION_PARAMETERS) { Attention<D>{work, layer, batch}.store(); }               \
  KERNEL(128, 2) attend(ATTENTION_PARAMETERS) { Attention<D>{work, layer, batch}.attend(); }          \
  KERNEL(128, 3) attendFew(ATTENTION_PARAMETERS) { Attention<D, true>{work, layer, batch}.attend(); } \
  KERNEL(D) combine(ATTENTION_PARAMETERS) { Attention<D>{work, layer, batch}.combine(); }
