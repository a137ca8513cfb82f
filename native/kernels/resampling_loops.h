// Resampling and normalising, for the vectors of the including file.
#pragma once

namespace batchfeed {
namespace {

// `horizontal` makes kPixels pixels at a time, taking kTaps taps from each 16-byte load.
constexpr int kPixels = kWidth / 4, kTaps = 4, kMaxChannels = 4;

// Picks taps `tap` and `tap + 1` of each channel, as pairs for `dot`.
constexpr std::array<int8_t, kWidth> tap_pairs(int channels, int tap) {
  return pattern_of<kWidth>([=](int i) {
    return i % 2 == 0 && i / 4 < channels ? (tap + i % 4 / 2) * channels + i / 4 : -1;
  });
}

// Four vectors of sums as bytes; each lane of the result comes from the same lane of the sums.
BATCHFEED_INLINE U8 bytes_of(const I32 (&sums)[4], int bits) {
  return narrow(narrow(sums[0] >> bits, sums[1] >> bits), narrow(sums[2] >> bits, sums[3] >> bits));
}

// Vector p holds pixel p + 4 * i in lane i, one channel in each 32 bits.
void arrange(Taps& taps, int channels) {
  if (channels > kMaxChannels) return;
  const int groups = (taps.count + kTaps - 1) / kTaps;
  const int padded = (taps.size + kPixels - 1) / kPixels * kPixels;
  taps.arranged_start.resize(padded);
  taps.arranged.resize(static_cast<size_t>(padded) * groups * 8);
  for (int x = 0; x < padded; ++x) {
    const size_t pixel = std::min(x, taps.size - 1);
    taps.arranged_start[x] = taps.start[pixel] * channels;
    const int16_t* weights = &taps.fixed[pixel * taps.count];
    const size_t block = x / kPixels, lane = x % kPixels / 4, vector = x % 4;
    for (int group = 0; group < groups; ++group) {
      int32_t* to =
          &taps.arranged[((block * groups + group) * 4 + vector) * 2 * kPixels + lane * 4];
      std::fill_n(to, 4, weight_pair(weights, group * kTaps, taps.count));
      std::fill_n(to + kPixels, 4, weight_pair(weights, group * kTaps + 2, taps.count));
    }
  }
}

// kPairs is the number of pairs of taps, or 0 if only `taps` knows.
template <int kChannels, int kPairs>
void horizontal_rows(const uint8_t* input, const Taps& taps, uint8_t* output) {
  static constexpr auto kFirstPairs = tap_pairs(kChannels, 0),
                        kSecondPairs = tap_pairs(kChannels, 2);
  static constexpr auto kWithoutGaps =
      pattern_of<kWidth>([](int i) { return i / kChannels % 4 * 4 + i % kChannels; });
  const int bits = taps.bits;
  const I32 half = I32{} + (1 << (bits - 1));
  const int groups = kPairs ? (kPairs + 1) / 2 : (taps.count + kTaps - 1) / kTaps;
  const int32_t* weights = taps.arranged.data();
  const int32_t* start = taps.arranged_start.data();
  for (const int32_t* end = start + taps.size; start < end; start += kPixels) {
    I32 sums[4] = {half, half, half, half};
    const uint8_t* from = input;
    for (int group = 0; group < groups; ++group, from += ptrdiff_t{kTaps} * kChannels) {
      BATCHFEED_UNROLLED
      for (int p = 0; p < 4; ++p, weights += 2 * kPixels) {
        const U8 pixels = load_lanes([&](int i) { return from + start[p + 4 * i]; });
        sums[p] = dot(sums[p], I16(shuffle(pixels, load<U8>(&kFirstPairs))), load<I16>(weights));
        if (2 * group + 1 == kPairs) continue;
        sums[p] = dot(sums[p], I16(shuffle(pixels, load<U8>(&kSecondPairs))),
                      load<I16>(weights + kPixels));
      }
    }
    store_lanes(output, 4 * kChannels, shuffle(bytes_of(sums, bits), load<U8>(&kWithoutGaps)));
    output += ptrdiff_t{kPixels} * kChannels;
  }
}

template <int kChannels>
void horizontal_of(const uint8_t* input, const Taps& taps, uint8_t* output) {
  with_pairs(taps.count,
             [&](auto pairs) { horizontal_rows<kChannels, pairs>(input, taps, output); });
}

void horizontal(const uint8_t* input, const Taps& taps, int channels, uint8_t* output) {
  switch (channels) {
    case 1: return horizontal_of<1>(input, taps, output);
    case 2: return horizontal_of<2>(input, taps, output);
    case 3: return horizontal_of<3>(input, taps, output);
    case 4: return horizontal_of<4>(input, taps, output);
    default: return kPortableKernels.horizontal(input, taps, channels, output);
  }
}

struct RowPair {
  const uint8_t *upper, *lower;
  int32_t weights;
};

template <int kPairs>
void vertical_rows(const uint8_t* const* rows, const int16_t* weights, int count, int bits,
                   size_t size, uint8_t* output) {
  const auto pair_at = [=](int k) {
    return RowPair{rows[k], rows[std::min(k + 1, count - 1)], weight_pair(weights, k, count)};
  };
  std::array<RowPair, kPairs> known;  // these stay in registers
  for (int j = 0; j < kPairs; ++j) known[j] = pair_at(2 * j);
  const I32 half = I32{} + (1 << (bits - 1));
  for (size_t at = 0; at < size; at += kWidth) {
    I32 sums[4] = {half, half, half, half};
    for (int j = 0; j < (kPairs ? kPairs : (count + 1) / 2); ++j) {
      const RowPair two = kPairs ? known[j] : pair_at(2 * j);
      const U8 upper = load<U8>(two.upper + at), lower = load<U8>(two.lower + at);
      const U8 left = zip_low(upper, lower), right = zip_high(upper, lower);
      const U8 parts[4] = {zip_low(left, U8{}), zip_high(left, U8{}), zip_low(right, U8{}),
                           zip_high(right, U8{})};
      for (int i = 0; i < 4; ++i) sums[i] = dot(sums[i], I16(parts[i]), I16(I32{} + two.weights));
    }
    store(output + at, bytes_of(sums, bits));
  }
}

void vertical(const uint8_t* const* rows, const int16_t* weights, int count, int bits, size_t size,
              uint8_t* output) {
  with_pairs(count,
             [&](auto pairs) { vertical_rows<pairs>(rows, weights, count, bits, size, output); });
}

// A float that is written past the caches.
struct Streamed {
  float value;
};

BATCHFEED_INLINE void put(Streamed* to, F32 values) { stream(&to->value, values); }
BATCHFEED_INLINE void put(float* to, F32 values) { store(to, values); }

// Scaled bytes are never NaN.
BATCHFEED_INLINE void put(Brain* to, F32 values) {
  const U32 words = U32(values);
  const I32 rounded = I32(words + (words >> 16 & 1) + 0x7FFF) >> 16;
  uint8_t unused[kWidth / 2];
  store_halves(reinterpret_cast<uint8_t*>(to), unused, U8(narrow(rounded, rounded)));
}

BATCHFEED_INLINE F32 floats(I32 values) { return __builtin_convertvector(values, F32); }

// Three interleaved channels to three planes. Returns the number of pixels done.
template <class Out>
size_t store_planes(const ScaledRow& row, Out* output) {
  const size_t width = row.width / kPixels * kPixels;
  for (int c = 0; c < 3; ++c) {
    const float scale = row.scale[c], bias = row.bias[c];
    const uint8_t* from = row.pixels;
    Out* to = output + c * row.plane;
    for (size_t x = 0; x < width; x += kPixels) {
      put(to + x, floats(channel(from + 3 * x, c)) * scale + bias);
    }
  }
  return width;
}

// Channels stay interleaved. Returns the number of pixels done.
template <int kChannels, class Out>
size_t store_pixels(const ScaledRow& row, Out* output) {
  constexpr size_t kValues = size_t{kPixels} * kChannels;
  float scale[kValues], bias[kValues];
  for (size_t i = 0; i < kValues; i += kChannels) {
    std::copy_n(row.scale, kChannels, scale + i);
    std::copy_n(row.bias, kChannels, bias + i);
  }
  const size_t width = row.width / kPixels * kPixels;
  const uint8_t* from = row.pixels;
  for (size_t at = 0; at < width * kChannels; at += kValues) {
    for (size_t i = 0; i < kValues; i += kPixels) {
      put(output + at + i,
          floats(widen32(from + at + i)) * load<F32>(scale + i) + load<F32>(bias + i));
    }
  }
  return width;
}

template <class Out>
size_t store_vectors(const ScaledRow& row, Out* output) {
  if (row.channels == 1) return store_pixels<1>(row, output);
  if (row.channels != 3) return 0;
  return row.plane ? store_planes(row, output) : store_pixels<3>(row, output);
}

// An ordinary store first reads its cache line from memory. Streaming spares that, for whole lines.
size_t store_vectors(const ScaledRow& row, float* output) {
  const size_t ends = reinterpret_cast<uintptr_t>(output) | (row.width | row.plane) * sizeof(float);
  if (!row.bypass_caches || ends % 64 != 0) return store_vectors<float>(row, output);
  return store_vectors(row, reinterpret_cast<Streamed*>(output));
}

template <class Out, void (*Kernels::*kPortable)(const ScaledRow&, Out*)>
void store_row(const ScaledRow& row, Out* output) {
  const size_t done = store_vectors(row, output);
  if (done == row.width) return;
  // The last vector overlaps the one before it, if there is one.
  const size_t skipped = done > 0 ? row.width - kPixels : 0;
  ScaledRow rest = row;
  rest.pixels += skipped * row.channels;
  rest.width -= skipped;
  output += skipped * (row.plane ? 1 : row.channels);
  if (done == 0) return (kPortableKernels.*kPortable)(rest, output);
  store_vectors<Out>(rest, output);
}

constexpr Kernels kernels_named(const char* name) {
  return {name,
          arrange,
          horizontal,
          vertical,
          store_row<float, &Kernels::store_float>,
          store_row<Half, &Kernels::store_half>,
          store_row<Brain, &Kernels::store_brain>,
          unstuff,
          inverse_dct,
          ycc_to_rgb,
          grey_to_rgb};
}

}  // namespace
}  // namespace batchfeed
