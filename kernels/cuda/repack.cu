// Turns rows as GGUF stores them into the forms of forms.cuh.
#include "forms.cuh"

enum Type {
  F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8,
  Q2_K = 10, Q3_K = 11, Q4_K = 12, Q5_K = 13, Q6_K = 14,
  IQ4_NL = 20, IQ4_XS = 23, BF16 = 30, MXFP4 = 39, NVFP4 = 40,
};
enum Family { float4Family, integerFamily, tableFamily, denseFamily };

struct Form {
  int family, bits, groups, offsets, words;
};

struct Source {
  const uint8_t* data;
  int type, blockValues, blockBytes, cols;
};

// A weight is scale·level(code) + offset. Types without offsets centre their levels.
struct Grid {
  float scale, offset;
};

// The weight in one column of a stored row.
struct Weight {
  const uint8_t* b;  // its block
  int i, type;       // its index there

  DEVICE Weight(const Source& s, int row, int col)
      : b(s.data + ((int64_t)row * (s.cols / s.blockValues) + col / s.blockValues) * s.blockBytes), i(col % s.blockValues), type(s.type) {}

  DEVICE float half(int at) const { return halfValue(*(const uint16_t*)(b + at)); }
  // Bit fields: `run` bytes hold the lowest field of `run` weights, then the next.
  template <int Bits, int Run>
  DEVICE uint32_t field(int at, int index) const {
    constexpr int perByte = 8 / Bits;
    return b[at + index / (Run * perByte) * Run + index % Run] >> (index / Run % perByte * Bits) & ((1 << Bits) - 1);
  }

  DEVICE uint32_t code() const {
    switch (type) {
      case Q4_0: case IQ4_NL: return field<4, 16>(2, i);
      case Q4_1: return field<4, 16>(4, i);
      case Q5_0: return field<4, 16>(6, i) | field<1, 1>(2, i) << 4;
      case Q5_1: return field<4, 16>(8, i) | field<1, 1>(4, i) << 4;
      case Q8_0: return b[2 + i] ^ 128;
      case Q2_K: return field<2, 32>(16, i);
      case Q3_K: return field<2, 32>(32, i) | field<1, 32>(0, i) << 2;
      case Q4_K: return field<4, 32>(16, i);
      case Q5_K: return field<4, 32>(48, i) | field<1, 32>(16, i) << 4;
      case Q6_K: return field<4, 64>(0, i) | field<2, 32>(128, i) << 4;
      case IQ4_XS: return field<4, 16>(8, i);
      case MXFP4: return field<4, 16>(1, i);
      default: return field<4, 8>(4, i);
    }
  }

  DEVICE Grid grid() const {
    int j = i / 32;
    switch (type) {
      case Q4_0: return {half(0), -8 * half(0)};
      case Q5_0: return {half(0), -16 * half(0)};
      case Q4_1: case Q5_1: return {half(0), half(2)};
      case Q2_K: return {half(80) * (b[i / 16] & 15), -half(82) * (b[i / 16] >> 4)};
      case Q3_K: {
        float scale = half(108) * ((int)(field<4, 8>(96, i / 16) | field<2, 4>(104, i / 16) << 4) - 32);
        return {scale, -4 * scale};
      }
      case Q4_K: case Q5_K:
        if (j < 4) return {half(0) * (b[4 + j] & 63), -half(2) * (b[8 + j] & 63)};
        return {half(0) * ((b[8 + j] & 15) | b[j] >> 6 << 4), -half(2) * (b[8 + j] >> 4 | b[4 + j] >> 6 << 4)};
      case Q6_K: return {half(208) * (int8_t)b[192 + i / 16], 0};
      case IQ4_XS: return {half(0) * ((int)(field<4, 1>(4, j) | field<2, 1>(2, j) << 4) - 32), 0};
      case MXFP4: return {__uint_as_float(b[0] ? b[0] << 23 : 1 << 22), 0};
      case NVFP4: return {b[i / 16] == 0x7f ? 0 : 256 * halfValue((b[i / 16] & 0x7f) << 7), 0};
      default: return {half(0), 0};
    }
  }
};

DEVICE float denseValue(const Source& s, int row, int col) {
  int64_t at = (int64_t)row * s.cols + col;
  if (s.type == F32) return ((const float*)s.data)[at];
  uint16_t bits = ((const uint16_t*)s.data)[at];
  return s.type == F16 ? halfValue(bits) : __uint_as_float(bits << 16);
}

// One lane's share of one step: 32 columns of two rows.
struct Share {
  const Source& source;
  const Form& form;
  int rows[2];  // -1 for padding
  int col;

  DEVICE bool holds(int r) const { return rows[r] >= 0 && col < source.cols; }

  // Decoding reads a code as a fraction of 2⁻¹⁴, so the scale makes up for that.
  DEVICE Grid grid(int r, int group) const {
    if (!holds(r)) return {0, 0};
    Grid grid = Weight(source, rows[r], col + 16 * group).grid();
    int bits = form.family == float4Family ? 0 : form.family == tableFamily ? 10 : form.bits;
    return {grid.scale * (16384 << bits), grid.offset};
  }

  DEVICE float largest(int r) const {
    float most = 0;
    if (form.family == denseFamily && holds(r))
      for (int i = 0; i < 32; i++) most = fmaxf(most, fabsf(denseValue(source, rows[r], col + i)));
#pragma unroll 1
    for (int group = 0; group < form.groups; group++) {
      Grid g = grid(r, group);
      most = fmaxf(most, fmaxf(fabsf(g.scale), 16384 * fabsf(g.offset)));
    }
    return most;
  }

  DEVICE uint32_t codePair(int pair, float up) const {
    int r = pairRow(pair), at = col + pairColumn(pair), row = r ? rows[1] : rows[0];
    if (row < 0 || col >= source.cols) return 0;
    if (form.family == denseFamily) return packHalves(denseValue(source, row, at) * up, denseValue(source, row, at + 1) * up);
    Weight first(source, row, at), second = first;
    second.i++;
    return first.code() | second.code() << 16;
  }

  DEVICE void pack(uint32_t* words, const float* up) const {
#pragma unroll 1
    for (int pair = 0; pair < 32; pair++) {
      uint32_t codes = codePair(pair, pairRow(pair) ? up[1] : up[0]);
      int at = pair * form.bits;
      if (form.family == float4Family) {
        words[pair / 4] |= (codes & 0x70007) << Float4::magnitudeBit(pair % 4) | (codes >> 3 & 0x10001) << Float4::signBit(pair % 4);
      } else if (form.family == tableFamily) {
        words[pair / 4] |= ((codes | codes >> 12) & 255) << pair % 4 * 8;
      } else {
        uint32_t fits = ((1 << min(16 - at % 16, form.bits)) - 1) * 0x10001u;
        words[at / 16] |= (codes & fits) << at % 16;
        if (codes & ~fits) words[at / 16 + 1] |= (codes & ~fits) >> (16 - at % 16);
      }
    }
    uint32_t* scales = words + 2 * form.bits;
#pragma unroll 1
    for (int group = 0; group < form.groups; group++) {
      Grid low = grid(0, group), high = grid(1, group);
      uint32_t pair = packHalves(low.scale * up[0], high.scale * up[1]);
      if (form.family == float4Family) scales[0] |= __funnelshift_r(pair & 0x7f807f80, pair & 0x7f807f80, 8 * group);
      else scales[group] = pair;
      if (form.offsets) scales[form.groups + group] = packHalves(low.offset * up[0], high.offset * up[1]);
    }
  }
};

// Where a run of stored rows goes. The run holds whole matrices, or part of one.
struct Target {
  uint32_t* weights;
  RowInfo* infos;
  const float *scales, *biases;  // one for each matrix and each row of a matrix
  int steps, matrixTiles;
  int firstMatrix, firstTile, firstRow, firstColumn;
  int rows;  // of each matrix in the run
};

// Block (x, y) writes tile x of the run's matrix y.
KERNEL(256) repack(const Source source, const Form form, const Target to) {
  SHARED uint32_t largest[tileRows];
  if (threadIdx.x < tileRows) largest[threadIdx.x] = 0;
  __syncthreads();
  int g = laneIndex() / 4, matrix = to.firstMatrix + blockIdx.y, tile = matrix * to.matrixTiles + to.firstTile + blockIdx.x;
  auto share = [&](int step) {
    int row = blockIdx.x * tileRows + g, base = blockIdx.y * to.rows, col = step * stepCols + laneIndex() % 4 * 32;
    return Share{source, form, {row < to.rows ? base + row : -1, row + 8 < to.rows ? base + row + 8 : -1}, col};
  };
  for (int step = warpIndex(); step < to.steps; step += 8)
    UNROLL for (int r = 0; r < 2; r++) atomicMax(&largest[g + 8 * r], __float_as_uint(share(step).largest(r)));
  __syncthreads();

  float up[2] = {Headroom(__uint_as_float(largest[g])).up, Headroom(__uint_as_float(largest[g + 8])).up};
  for (int step = warpIndex(); step < to.steps; step += 8) {
    uint32_t words[32] = {};
    share(step).pack(words, up);
    uint32_t* dst = to.weights + tileOffset(tile, step, to.steps, form.words);
    for (int i = 0; i < form.words; i++) dst[wordIndex(i, form.words, laneIndex())] = words[i];
  }
  int row = blockIdx.x * tileRows + threadIdx.x;
  if (threadIdx.x < tileRows && row < to.rows) {
    float scale = Headroom(__uint_as_float(largest[threadIdx.x])).down * to.scales[matrix];
    to.infos[tile * tileRows + threadIdx.x] = {scale, to.biases ? to.biases[to.firstRow + row] : 0, to.firstColumn + to.firstRow + row + 1};
  }
}
