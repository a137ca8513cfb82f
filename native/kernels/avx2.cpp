// AVX2 kernels. Only the functions marked AVX2 use it, so the library loads on any x86-64.
#include "kernels/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <array>

#define AVX2 __attribute__((target("avx2,f16c")))

namespace batchfeed {
namespace {

// `horizontal` makes kPixels pixels at a time, taking kTaps taps from each 16-byte load.
constexpr int kPixels = 8, kTaps = 4, kMaxChannels = 4;
constexpr int8_t kZero = -1;  // in a byte shuffle

AVX2 __m128i load16(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
AVX2 __m256i load32(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
AVX2 __m256i load_halves(const void* low, const void* high) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(load16(low)), load16(high), 1);
}

using Shuffle = std::array<int8_t, 32>;

// Picks taps `tap` and `tap + 1` of each channel, as the 16-bit pairs that vpmaddwd wants.
constexpr Shuffle tap_pairs(int channels, int tap) {
  Shuffle bytes{};
  for (int i = 0; i < 32; ++i) {
    const int channel = i % 16 / 4;
    const bool used = i % 2 == 0 && channel < channels;
    bytes[i] = static_cast<int8_t>(used ? (tap + i % 4 / 2) * channels + channel : kZero);
  }
  return bytes;
}

// Closes the gaps in four pixels of four bytes each.
constexpr Shuffle without_gaps(int channels) {
  Shuffle bytes{};
  for (int i = 0; i < 32; ++i) {
    bytes[i] = static_cast<int8_t>(i % 16 / channels % 4 * 4 + i % 16 % channels);
  }
  return bytes;
}

int32_t weight_pair(const int16_t* weights, int k, int count) {
  const uint32_t low = k < count ? static_cast<uint16_t>(weights[k]) : 0;
  const uint32_t high = k + 1 < count ? static_cast<uint16_t>(weights[k + 1]) : 0;
  return static_cast<int32_t>(high << 16 | low);
}

// Calls `work` with the number of pairs in `taps` as a constant, which is 0 if they are many.
template <class Work>
void with_pairs(int taps, Work work) {
  switch ((taps + 1) / 2) {
    case 1: return work(std::integral_constant<int, 1>());
    case 2: return work(std::integral_constant<int, 2>());
    case 3: return work(std::integral_constant<int, 3>());
    case 4: return work(std::integral_constant<int, 4>());
    default: return work(std::integral_constant<int, 0>());
  }
}

// Four vectors of sums as bytes; each half of the result comes from the same half of the sums.
AVX2 __m256i narrow(const __m256i (&sums)[4], __m128i bits) {
  const __m256i low =
      _mm256_packs_epi32(_mm256_sra_epi32(sums[0], bits), _mm256_sra_epi32(sums[1], bits));
  const __m256i high =
      _mm256_packs_epi32(_mm256_sra_epi32(sums[2], bits), _mm256_sra_epi32(sums[3], bits));
  return _mm256_packus_epi16(low, high);
}

// A vector holds pixel p in its low half and p + 4 in its high half, one channel per 32 bits.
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
    const size_t block = x / kPixels, half = x % kPixels / 4, vector = x % 4;
    for (int group = 0; group < groups; ++group) {
      int32_t* to = &taps.arranged[(block * groups + group) * 64 + vector * 16 + half * 4];
      std::fill_n(to, 4, weight_pair(weights, group * kTaps, taps.count));
      std::fill_n(to + 8, 4, weight_pair(weights, group * kTaps + 2, taps.count));
    }
  }
}

// kPairs is the number of pairs of taps, or 0 if only `taps` knows.
template <int kChannels, int kPairs>
AVX2 void horizontal_rows(const uint8_t* input, const Taps& taps, uint8_t* output) {
  static constexpr Shuffle kShuffles[] = {tap_pairs(kChannels, 0), tap_pairs(kChannels, 2),
                                          without_gaps(kChannels)};
  const __m256i first_pairs = load32(&kShuffles[0]), second_pairs = load32(&kShuffles[1]);
  const __m256i compact = load32(&kShuffles[2]);
  const __m256i half = _mm256_set1_epi32(1 << (taps.bits - 1));
  const __m128i bits = _mm_cvtsi32_si128(taps.bits);
  const int groups = kPairs ? (kPairs + 1) / 2 : (taps.count + kTaps - 1) / kTaps;
  const int32_t* weights = taps.arranged.data();
  const int32_t* start = taps.arranged_start.data();
  for (const int32_t* end = start + taps.size; start < end; start += kPixels) {
    __m256i sums[4] = {half, half, half, half};
    const uint8_t* from = input;
    for (int group = 0; group < groups; ++group, from += ptrdiff_t{kTaps} * kChannels) {
      for (int p = 0; p < 4; ++p, weights += 16) {
        const __m256i pixels = load_halves(from + start[p], from + start[p + 4]);
        const __m256i a =
            _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first_pairs), load32(weights));
        sums[p] = _mm256_add_epi32(sums[p], a);
        if (2 * group + 1 == kPairs) continue;
        const __m256i b =
            _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, second_pairs), load32(weights + 8));
        sums[p] = _mm256_add_epi32(sums[p], b);
      }
    }
    const __m256i result = _mm256_shuffle_epi8(narrow(sums, bits), compact);
    for (const __m128i four :
         {_mm256_castsi256_si128(result), _mm256_extracti128_si256(result, 1)}) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(output), four);
      output += ptrdiff_t{4} * kChannels;
    }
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
    default: return portable_kernels().horizontal(input, taps, channels, output);
  }
}

struct RowPair {
  const uint8_t *upper, *lower;
  int32_t weights;
};

template <int kPairs>
AVX2 void vertical_rows(const uint8_t* const* rows, const int16_t* weights, int count, int bits,
                        size_t size, uint8_t* output) {
  const auto pair_at = [=](int k) {
    return RowPair{rows[k], rows[std::min(k + 1, count - 1)], weight_pair(weights, k, count)};
  };
  std::array<RowPair, kPairs> known;  // these stay in registers
  for (int j = 0; j < kPairs; ++j) known[j] = pair_at(2 * j);
  const __m256i half = _mm256_set1_epi32(1 << (bits - 1));
  const __m256i zero = _mm256_setzero_si256();
  for (size_t at = 0; at < size; at += 32) {
    __m256i sums[4] = {half, half, half, half};
    for (int j = 0; j < (kPairs ? kPairs : (count + 1) / 2); ++j) {
      const RowPair two = kPairs ? known[j] : pair_at(2 * j);
      const __m256i pair = _mm256_set1_epi32(two.weights);
      const __m256i upper = load32(two.upper + at), lower = load32(two.lower + at);
      const __m256i left = _mm256_unpacklo_epi8(upper, lower);
      const __m256i right = _mm256_unpackhi_epi8(upper, lower);
      const __m256i parts[4] = {_mm256_unpacklo_epi8(left, zero), _mm256_unpackhi_epi8(left, zero),
                                _mm256_unpacklo_epi8(right, zero),
                                _mm256_unpackhi_epi8(right, zero)};
      for (int i = 0; i < 4; ++i) {
        sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(parts[i], pair));
      }
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(output + at),
                        narrow(sums, _mm_cvtsi32_si128(bits)));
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

AVX2 void put(Streamed* to, __m256 values) { _mm256_stream_ps(&to->value, values); }
AVX2 void put(float* to, __m256 values) { _mm256_storeu_ps(to, values); }
AVX2 void put(Half* to, __m256 values) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

// Scaled bytes are never NaN.
AVX2 void put(Brain* to, __m256 values) {
  const __m256i words = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(words, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_srli_epi32(
      _mm256_add_epi32(words, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF))), 16);
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(to),
      _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1)));
}

AVX2 __m256 scaled(__m256i values, __m256 scale, __m256 bias) {
  return _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(values), scale), bias);
}

// Three interleaved channels to three planes. Returns the number of pixels done.
template <class Out>
AVX2 size_t store_planes(const ScaledRow& row, Out* output) {
  const size_t width = row.width / kPixels * kPixels;
  // The high half is loaded from byte 8, not 12, so that no load passes the eighth pixel.
  const __m256i first = _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13);
  for (int c = 0; c < 3; ++c) {
    // Subtracting 256 sets the upper three bytes of each index, which the shuffle then zeroes.
    const __m256i pick = _mm256_add_epi32(first, _mm256_set1_epi32(c - 256));
    const __m256 scale = _mm256_set1_ps(row.scale[c]), bias = _mm256_set1_ps(row.bias[c]);
    const uint8_t* from = row.pixels;
    Out* to = output + c * row.plane;
    for (size_t x = 0; x < width; x += kPixels, from += 24) {
      put(to + x, scaled(_mm256_shuffle_epi8(load_halves(from, from + 8), pick), scale, bias));
    }
  }
  return width;
}

// Channels stay interleaved. Returns the number of pixels done.
template <int kChannels, class Out>
AVX2 size_t store_pixels(const ScaledRow& row, Out* output) {
  constexpr size_t kValues = size_t{kPixels} * kChannels;
  float scale[kValues], bias[kValues];
  for (size_t i = 0; i < kValues; ++i) {
    scale[i] = row.scale[i % kChannels];
    bias[i] = row.bias[i % kChannels];
  }
  const size_t width = row.width / kPixels * kPixels;
  const uint8_t* from = row.pixels;
  for (size_t at = 0; at < width * kChannels; at += kValues) {
    for (size_t i = 0; i < kValues; i += 8) {
      const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from + at + i));
      put(output + at + i, scaled(_mm256_cvtepu8_epi32(bytes), _mm256_loadu_ps(scale + i),
                                  _mm256_loadu_ps(bias + i)));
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
void store(const ScaledRow& row, Out* output) {
  const size_t done = store_vectors(row, output);
  if (done == row.width) return;
  ScaledRow rest = row;
  rest.pixels += done * row.channels;
  rest.width -= done;
  (portable_kernels().*kPortable)(rest, output + done * (row.plane ? 1 : row.channels));
}

}  // namespace

const Kernels* avx2_kernels() {
  static const Kernels table{"avx2",
                             arrange,
                             horizontal,
                             vertical,
                             store<float, &Kernels::store_float>,
                             store<Half, &Kernels::store_half>,
                             store<Brain, &Kernels::store_brain>};
  return &table;
}

}  // namespace batchfeed

#else

const batchfeed::Kernels* batchfeed::avx2_kernels() { return nullptr; }

#endif
