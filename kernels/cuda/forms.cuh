// The forms that weights take on the GPU. repack.cu writes them.
//
// A matrix is cut into tiles of 16 rows and steps of 128 columns, and stored by
// band of 8 tiles, then step, then tile. One warp multiplies one tile. In a step,
// lane 4g+t holds columns 32t to 32t+31 of rows g and g+8, as 32 pairs of halves in
// the order in which tensor cores take them. A lane's words are the codes, then
// the scales; they are interleaved across lanes, four at a time.
#pragma once

#include "common.cuh"

constexpr int tileRows = 16, bandTiles = 8, bandRows = tileRows * bandTiles;
constexpr int stepCols = 128;
// A panel is half a step: 16 of a lane's pairs, and 128 bytes of each input row.
constexpr int panelBytes = 128;

// A pair's row (g or g+8), and the first of its two columns among the lane's 32.
DEVICE int pairRow(int pair) { return pair & 1; }
DEVICE int pairColumn(int pair) { return (pair & 16) + (pair >> 1 & 3) * 4 + (pair >> 3 & 1) * 2; }

DEVICE int wordIndex(int word, int words, int lane) {
  return word < words / 4 * 4 ? word / 4 * 128 + lane * 4 + word % 4 : word * 32 + lane;
}

DEVICE int64_t tileOffset(int tile, int step, int steps, int words) {
  return (((int64_t)(tile / bandTiles) * steps + step) * bandTiles + tile % bandTiles) * words * 32;
}

// What turns a row's sum into an output. Rows that only pad a tile have place 0.
struct RowInfo {
  float scale, bias;
  int place;  // 1 + the output's column
};

DEVICE uint32_t shifted(uint32_t x, int left) { return left >= 0 ? x << left : x >> -left; }

// Each form's decode gives the 16 pairs of one panel. All rely on F16's subnormals:
// a code's bits are moved into place, and one multiplication scales it.

// E2M1 codes, and an E5M3 scale for every 16.
struct Float4 {
  static constexpr int words = 9;

  // Where the magnitude and the sign of a word's i-th pair lie in each half.
  static DEVICE int magnitudeBit(int i) { return 9 - 3 * i; }
  static DEVICE int signBit(int i) { return i == 0 ? 15 : i == 1 ? 12 : 16 - i; }

  static DEVICE void decode(uint32_t* pairs, const uint32_t* raw, int panel) {
    uint32_t scales = (panel ? __funnelshift_l(raw[8], raw[8], 8) : raw[8]) & 0x7f807f80;
    UNROLL for (int i = 0; i < 16; i++) {
      uint32_t x = raw[panel * 4 + i / 4];
      int toMagnitude = 9 - magnitudeBit(i % 4), toSign = 15 - signBit(i % 4);
      // One multiplication makes both shifts.
      uint32_t both = (x & (0x0e000e00u >> toMagnitude | 0x80008000u >> toSign)) * ((1 << toMagnitude) + (1 << toSign));
      uint32_t code = (toMagnitude == toSign ? x << toSign : both) & 0x8e008e00;
      pairs[i] = mulHalves(code, spreadHalf(scales, pairRow(i)));
    }
  }
};

// The offset that puts zero in the middle of the codes is -2⁻¹⁵ times the scale.
constexpr uint32_t middleOffset = 0x82008200;

// Unsigned codes of Bits bits, as one stream in the words' low halves and one in
// their high halves. A scale, perhaps with an offset, covers Group columns.
template <int Bits, int Group, bool Offsets>
struct Integer {
  static constexpr int groups = 32 / Group, words = 2 * Bits + groups * (1 + Offsets);

  static DEVICE void decode(uint32_t* pairs, const uint32_t* raw, int panel) {
    const uint32_t* group = raw + 2 * Bits + panel % groups;
    uint32_t offsets = Offsets ? group[groups] : mulHalves(group[0], middleOffset);
    UNROLL for (int i = 0; i < 16; i++) {
      int at = (panel * 16 + i) * Bits, first = 16 - at % 16 < Bits ? 16 - at % 16 : Bits;
      uint32_t all = ((1 << Bits) - 1) * 0x10001u << (10 - Bits), low = ((1 << first) - 1) * 0x10001u << (10 - Bits);
      uint32_t code = shifted(raw[at / 16], 10 - Bits - at % 16) & low;
      if (first < Bits) code |= raw[at / 16 + 1] << (10 - Bits + first) & (all ^ low);
      pairs[i] = fmaHalves(code, spreadHalf(group[0], pairRow(i)), spreadHalf(offsets, pairRow(i)));
    }
  }
};

// Indices into IQ4's sixteen levels, and a scale for every 32.
struct Table4 {
  static constexpr int words = 9;

  static DEVICE void decode(uint32_t* pairs, const uint32_t* raw, int panel) {
    // The levels are stored plus 128, and count as codes of 10 bits.
    uint32_t offsets = mulHalves(raw[8], 0x80808080);
    UNROLL for (int i = 0; i < 16; i += 2) {
      uint32_t x = raw[panel * 4 + i / 4] >> i % 4 * 8, within = x & 0x7777;
      uint32_t low = permute(0x3f2d1801, 0x766a5d4f, within), high = permute(0xa6998d81, 0xf1d9c5b5, within);
      uint32_t levels = permute(low, high, (x >> 1 & 0x4444) | 0x3210);
      UNROLL for (int row = 0; row < 2; row++)
        pairs[i + row] = fmaHalves(permute(levels, 0, row ? 0x4342 : 0x4140), spreadHalf(raw[8], row), spreadHalf(offsets, row));
    }
  }
};

// Plain F16.
struct Dense {
  static constexpr int words = 32;

  static DEVICE void decode(uint32_t* pairs, const uint32_t* raw, int panel) {
    UNROLL for (int i = 0; i < 16; i++) pairs[i] = raw[panel * 16 + i];
  }
};
