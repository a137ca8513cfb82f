// JPEG's inverse DCT, upsampling and colour conversion, for the vectors of the including file.
// All of it rounds as libjpeg-turbo's accurate methods do, so the pixels are the same.
#pragma once

namespace batchfeed {
namespace {

constexpr int kBlocksAtOnce = kWidth / 16;  // one in each lane

// Most vectors have at most one byte to drop. They then move `from` by a constant, so that no load
// waits for the vector before it.
void unstuff(const uint8_t*& input, const uint8_t* end, uint8_t*& output) {
  static constexpr auto kLater = [] {  // from kWidth - i on: ones for the bytes after the i-th
    std::array<uint8_t, 2 * kWidth> bytes{};
    for (int i = kWidth + 1; i < 2 * kWidth; ++i) bytes[i] = 0xFF;
    return bytes;
  }();
  if (input == end) return;
  const uint8_t* from = input;
  uint8_t* to = output;
  *to++ = *from++;
  while (end - from > 2 * kWidth) {
    const U8 before = load<U8>(from - 1), bytes = load<U8>(from);
    const size_t kept = first_match(before, 0xFF);
    store(to, bytes);
    if (__builtin_expect(any(U8(before == 0xFF) & (bytes | load<U8>(&kLater[kWidth - kept]))), 0)) {
      const bool is_marker = from[kept] != 0;
      to += kept;
      from += kept;
      if (is_marker) break;
      ++from;
      continue;
    }
    store(to + kept, load<U8>(from + kept + 1));
    to += kWidth - (kept < kWidth ? 1 : 0);
    from += kWidth;
  }
  const size_t unsettled = from[-1] == 0xFF ? 1 : 0;
  input = from - unsettled;
  output = to - unsettled;
}

// Between its two roundings, libjpeg's transform is a product with a matrix of integers. These are
// the weights of the eight frequencies in the first half of the pixels; in the mirrored half, those
// of the odd frequencies change sign. With a side of 2, the even ones count twice.
constexpr int dct_weight(int size, int pixel, int frequency) {
  constexpr int kEight[4][8] = {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
                                {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
                                {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
                                {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}};
  constexpr int kFour[2][8] = {{16384, 20995, 15137, 7373, 0, -4926, -6270, -4176},
                               {16384, 8697, -15137, -17799, 0, 11893, 6270, -1730}};
  constexpr int kTwo[8] = {16384, 29692, 0, -10426, 0, 6967, 0, -5906};
  if (pixel >= size) return 0;
  const bool mirrored = pixel >= size / 2;
  const int row = mirrored ? size - 1 - pixel : pixel;
  const int weight = size == 8   ? kEight[row][frequency]
                     : size == 4 ? kFour[row][frequency]
                                 : kTwo[frequency];
  return mirrored && frequency % 2 == 1 ? -weight : weight;
}

// Frequencies go in pairs, down and across alike. The first two pairs are the low frequencies.
constexpr int kPaired[8] = {0, 2, 1, 3, 4, 6, 5, 7};

constexpr int32_t dct_pair(int size, int pixel, int pair) {
  return pair_of(dct_weight(size, pixel, kPaired[2 * pair]),
                 dct_weight(size, pixel, kPaired[2 * pair + 1]));
}

// Where the coefficient in this row and column comes in zigzag order.
constexpr int zigzag(int row, int column) {
  if (row + column > 7) return 63 - zigzag(7 - row, 7 - column);
  const int diagonal = row + column;
  return diagonal * (diagonal + 1) / 2 + (diagonal % 2 == 1 ? row : column);
}

// A block comes in 8 parts of 8 coefficients. This takes from one part its share of a pair of rows
// in one half of the columns.
constexpr int byte_from_part(int part, int pair, int half, int byte) {
  const int k = zigzag(kPaired[2 * pair + byte / 2 % 2], kPaired[4 * half + byte / 4]);
  return k / 8 == part ? k % 8 * 2 + byte % 2 : -1;
}

struct DctTables {
  std::array<int8_t, kWidth> gather[4][2][8]{};  // by pair, half and part
  bool has_share[4][2][8]{};
  std::array<int16_t, kWidth / 2> high[8]{}, ac{};  // masks: a part's high frequencies; not the DC

  constexpr DctTables() {
    for (int n = 0; n < 64; ++n) {
      const int pair = n / 16, half = n / 8 % 2, part = n % 8, k = zigzag(n / 8, n % 8);
      for (int i = 0; i < kWidth; ++i) {
        const int source = byte_from_part(part, pair, half, i % 16);
        gather[pair][half][part][i] = static_cast<int8_t>(source);
        has_share[pair][half][part] |= source >= 0;
      }
      for (int i = k % 8; i < kWidth / 2; i += 8) {
        high[k / 8][i] = n / 8 > 3 || n % 8 > 3 ? -1 : 0;
        ac[i] = k % 8 == 0 ? 0 : -1;
      }
    }
  }
};
constexpr DctTables kDct;

template <int kSize>
struct DctWeights {
  int32_t down[4][4]{};             // by pixel and pair
  int32_t across[4][kWidth / 4]{};  // by pair, for four pixels in each lane

  constexpr DctWeights() {
    for (int pair = 0; pair < 4; ++pair) {
      for (int x = 0; x < kWidth / 4; ++x) {
        down[x % 4][pair] = across[pair][x] = dct_pair(kSize, x % 4, pair);
      }
    }
  }
};
template <int kSize>
constexpr DctWeights<kSize> kDctWeights;

// The sums of damaged files may overflow, and must do so alike everywhere.
BATCHFEED_INLINE I32 plus(I32 a, I32 b) { return I32(U32(a) + U32(b)); }
BATCHFEED_INLINE I32 minus(I32 a, I32 b) { return I32(U32(a) - U32(b)); }

// The sums over the even frequencies, with `rounding`, and over the odd ones.
template <int kSize, int kPairs>
BATCHFEED_INLINE void dct_sums(const I16* pairs, const I32* weights, int32_t rounding, I32& even,
                               I32& odd) {
  even = dot(I32{} + rounding, pairs[0], I16(weights[0]));
  odd = dot(I32{}, pairs[1], I16(weights[1]));
  if (kSize == 2) even = dot(even, pairs[0], I16(weights[0]));
  if (kPairs > 2 && kSize > 2) even = dot(even, pairs[2], I16(weights[2]));
  if (kPairs > 2) odd = dot(odd, pairs[3], I16(weights[3]));
}

// Makes each row of pixels from the blocks' dequantised parts. With two pairs, all but the four
// lowest frequencies of each direction are known to be zero.
template <int kSize, int kPairs>
BATCHFEED_INLINE void transform(const I16* parts, I16* rows) {
  constexpr int kExtra = kSize == 8 ? 0 : kSize == 4 ? 1 : 2;
  constexpr int kDownShift = 11 + kExtra, kAcrossShift = 18 + kExtra;
  I32 columns[2][kSize];
  BATCHFEED_UNROLLED
  for (int half = 0; half < kPairs / 2; ++half) {
    I16 pairs[4] = {};
    BATCHFEED_UNROLLED
    for (int pair = 0; pair < kPairs; ++pair) {
      BATCHFEED_UNROLLED
      for (int part = 0; part < 8; ++part) {
        if (!kDct.has_share[pair][half][part]) continue;
        pairs[pair] |= I16(shuffle(U8(parts[part]), load<U8>(&kDct.gather[pair][half][part])));
      }
    }
    BATCHFEED_UNROLLED
    for (int y = 0; y < kSize / 2; ++y) {
      const int32_t* down = kDctWeights<kSize>.down[y];
      const I32 weights[4] = {I32{} + down[0], I32{} + down[1], I32{} + down[2], I32{} + down[3]};
      I32 even, odd;
      dct_sums<kSize, kPairs>(pairs, weights, 1 << (kDownShift - 1), even, odd);
      columns[half][y] = plus(even, odd) >> kDownShift;
      columns[half][kSize - 1 - y] = minus(even, odd) >> kDownShift;
    }
  }
  const auto* across = kDctWeights<kSize>.across;
  const I32 weights[4] = {load<I32>(across[0]), load<I32>(across[1]), load<I32>(across[2]),
                          load<I32>(across[3])};
  BATCHFEED_UNROLLED
  for (int y = 0; y < kSize; ++y) {
    const I32 row = I32(narrow(columns[0][y], columns[kPairs / 2 - 1][y]));
    const I16 pairs[4] = {I16(repeat<0>(row)), I16(repeat<1>(row)), I16(repeat<2>(row)),
                          I16(repeat<3>(row))};
    I32 even, odd;
    dct_sums<kSize, kPairs>(pairs, weights, 257 << (kAcrossShift - 1), even, odd);  // 128.5
    const I32 left = plus(even, odd) >> kAcrossShift;
    rows[y] = narrow(left, kSize == 8 ? minus(even, odd) >> kAcrossShift : left);
  }
}

// A row's pixels are in the order 0 1 2 3 7 6 5 4.
template <int kSize>
BATCHFEED_INLINE void store_rows(const I16* rows, uint8_t* output, size_t stride) {
  static constexpr auto kInOrder = pattern_of<kWidth>([](int i) { return i & 4 ? i ^ 3 : i; });
  BATCHFEED_UNROLLED
  for (int y = 0; y < kSize; y += 2, output += 2 * stride) {
    const U8 two = narrow(rows[y], rows[y + 1]);
    if (kSize == 8) {
      store_halves(output, output + stride, shuffle(two, load<U8>(&kInOrder)));
      continue;
    }
    uint8_t bytes[kWidth];
    store(bytes, two);
    for (size_t block = 0; block < kBlocksAtOnce; ++block) {
      std::memcpy(output + block * kSize, bytes + 16 * block, kSize);
      std::memcpy(output + block * kSize + stride, bytes + 16 * block + 8, kSize);
    }
  }
}

template <int kSize>
void inverse_dct_of(const BlockRow& blocks, uint8_t* output, size_t stride) {
  const int count = blocks.count, odd = blocks.neighbours - 1;
  const size_t step = blocks.step;
  const int16_t* const coefficients = blocks.coefficients;
  U16 quantisers[8];
  for (int part = 0; part < 8; ++part) {
    quantisers[part] = U16(load_lanes([&](int) { return blocks.quantisers + 8 * part; }));
  }
  for (int first = 0; first < count; first += kBlocksAtOnce, output += kBlocksAtOnce * kSize) {
    const int16_t* block[kBlocksAtOnce];
    for (int i = 0; i < kBlocksAtOnce; ++i) {
      block[i] = coefficients + ((first + i) >> odd) * step + ((first + i) & odd) * 64;
    }
    I16 parts[8], rows[kSize], high{};
    BATCHFEED_UNROLLED
    for (int part = 0; part < 8; ++part) {
      const U8 quantised = load_lanes([&](int i) { return block[i] + 8 * part; });
      parts[part] = I16(U16(quantised) * quantisers[part]);
      high |= parts[part] & load<I16>(&kDct.high[part]);
    }
    if (any(U8(high))) {
      transform<kSize, 4>(parts, rows);
    } else if (any(U8((parts[0] & load<I16>(&kDct.ac)) | parts[1] | parts[2] | parts[3]))) {
      transform<kSize, 2>(parts, rows);
    } else {
      static constexpr auto kFirst = pattern_of<kWidth>([](int i) { return i % 2; });
      const I16 dc = I16(shuffle(U8(parts[0]), load<U8>(&kFirst)));
      for (I16& row : rows) row = ((dc >> 2) + 257) >> 1;
    }
    store_rows<kSize>(rows, output, stride);
  }
}

void inverse_dct(const BlockRow& blocks, uint8_t* output, size_t stride) {
  if (blocks.size == 8) return inverse_dct_of<8>(blocks, output, stride);
  if (blocks.size == 4) return inverse_dct_of<4>(blocks, output, stride);
  if (blocks.size == 2) return inverse_dct_of<2>(blocks, output, stride);
  for (int i = 0, odd = blocks.neighbours - 1; i < blocks.count; ++i) {
    const int dc = blocks.coefficients[(i >> odd) * blocks.step + (i & odd) * 64];
    output[i] = static_cast<uint8_t>(std::clamp((dc * blocks.quantisers[0] + 1028) >> 3, 0, 255));
  }
}

// A vector of samples, as those of its even pixels and those of its odd ones.
struct Samples {
  I16 even, odd;
};

BATCHFEED_INLINE Samples samples_at(const uint8_t* from) {
  const U16 pairs = load<U16>(from);
  if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) return {I16(pairs >> 8), I16(pairs & 0xFF)};
  return {I16(pairs & 0xFF), I16(pairs >> 8)};
}

template <Widening kWidening, bool kBlends>
BATCHFEED_INLINE Samples chroma_at(const uint8_t* near, const uint8_t* far, size_t x,
                                   int16_t rounding) {
  if constexpr (kWidening == Widening::none) {
    const Samples a = samples_at(near + x);
    if (!kBlends) return a;
    const Samples b = samples_at(far + x);
    return {(a.even * 3 + b.even + rounding) >> 2, (a.odd * 3 + b.odd + rounding) >> 2};
  } else if constexpr (kWidening == Widening::repeat) {
    return {widen16(near + x / 2), widen16(near + x / 2)};
  } else {
    I16 columns[3];
    for (int i = 0; i < 3; ++i) {
      columns[i] = widen16(near + x / 2 + i - 1);
      if (kBlends) columns[i] = columns[i] * 3 + widen16(far + x / 2 + i - 1);
    }
    const I16 left = columns[1] * 3 + columns[0], right = columns[1] * 3 + columns[2];
    if (kBlends) return {(left + 8) >> 4, (right + 7) >> 4};
    return {(left + 1) >> 2, (right + 2) >> 2};
  }
}

// JFIF's weights have 16 fractional bits. For red and blue, 15 give the same for every byte.
BATCHFEED_INLINE void to_rgb(I16 luma, I16 cb, I16 cr, I16* rgb) {
  cb -= 128;
  cr -= 128;
  const I32 half = I32{} + 0x8000;
  const I16 weights = I16(I32{} + pair_of(-22554, 65536 - 46802));
  rgb[0] = luma + cr + scale(cr, I16{} + 13173);
  rgb[1] =
      luma - cr +
      narrow(dot(half, zip_low(cb, cr), weights) >> 16, dot(half, zip_high(cb, cr), weights) >> 16);
  rgb[2] = luma + cb + cb + scale(cb, I16{} - 7471);
}

// Each lane's 16 pixels make three thirds of 16 bytes.
struct RgbPatterns {
  std::array<int8_t, kWidth> colour[3][3]{};  // by third and channel, from even pixels then odd
  std::array<int8_t, kWidth> grey[3]{};

  constexpr RgbPatterns() {
    for (int n = 0; n < 9 * kWidth; ++n) {
      const int i = n / 9, third = n / 3 % 3, c = n % 3, byte = 16 * third + i % 16, x = byte / 3;
      colour[third][c][i] = static_cast<int8_t>(byte % 3 == c ? x / 2 + x % 2 * 8 : -1);
      grey[third][i] = static_cast<int8_t>(x);
    }
  }
};
constexpr RgbPatterns kRgb;

template <Widening kWidening, bool kBlends>
void ycc_to_rgb_with(const YccRow row, uint8_t* output) {
  const int16_t rounding = row.far_is_below ? 2 : 1;
  for (size_t x = 0; x < row.width; x += kWidth, output += 3 * kWidth) {
    const Samples luma = samples_at(row.luma + x);
    const Samples cb = chroma_at<kWidening, kBlends>(row.near[0], row.far[0], x, rounding);
    const Samples cr = chroma_at<kWidening, kBlends>(row.near[1], row.far[1], x, rounding);
    I16 even[3], odd[3];
    to_rgb(luma.even, cb.even, cr.even, even);
    to_rgb(luma.odd, cb.odd, cr.odd, odd);
    BATCHFEED_UNROLLED
    for (int third = 0; third < 3; ++third) {
      U8 bytes{};
      BATCHFEED_UNROLLED
      for (int c = 0; c < 3; ++c) {
        bytes |= shuffle(narrow(even[c], odd[c]), load<U8>(&kRgb.colour[third][c]));
      }
      store_lanes(output + 16 * third, 48, bytes);
    }
  }
}

void ycc_to_rgb(const YccRow& row, uint8_t* output) {
  if (row.widening == Widening::repeat)
    return ycc_to_rgb_with<Widening::repeat, false>(row, output);
  if (row.widening == Widening::none) {
    if (row.far[0]) return ycc_to_rgb_with<Widening::none, true>(row, output);
    return ycc_to_rgb_with<Widening::none, false>(row, output);
  }
  if (row.far[0]) return ycc_to_rgb_with<Widening::smooth, true>(row, output);
  ycc_to_rgb_with<Widening::smooth, false>(row, output);
}

void grey_to_rgb(const uint8_t* grey, size_t width, uint8_t* output) {
  for (size_t x = 0; x < width; x += kWidth, output += 3 * kWidth) {
    const U8 levels = load<U8>(grey + x);
    for (int third = 0; third < 3; ++third) {
      store_lanes(output + 16 * third, 48, shuffle(levels, load<U8>(&kRgb.grey[third])));
    }
  }
}

}  // namespace
}  // namespace batchfeed
