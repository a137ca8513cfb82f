// The kernels for AVX-512 as Ice Lake and Zen 4 have it, with VBMI2 and VNNI.
#include "kernels/vectors.h"

#ifdef __x86_64__

// GCC 12 warns of the vectors that its own header leaves undefined on purpose.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

BATCHFEED_TARGET_BEGIN(
    "avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi,avx512vbmi2,avx512vnni,bmi,popcnt")

namespace batchfeed {
namespace {

constexpr int kWidth = 64;
BATCHFEED_VECTOR_TYPES
using Raw = __m512i;

template <class At>
U8 load_lanes(At at) {
  Raw lanes = _mm512_broadcast_i32x4(load<__m128i>(at(0)));
  lanes = _mm512_inserti32x4(lanes, load<__m128i>(at(1)), 1);
  lanes = _mm512_inserti32x4(lanes, load<__m128i>(at(2)), 2);
  return U8(_mm512_inserti32x4(lanes, load<__m128i>(at(3)), 3));
}
void store_lanes(uint8_t* to, size_t step, U8 bytes) {
  store(to, _mm512_castsi512_si128(Raw(bytes)));
  store(to + step, _mm512_extracti32x4_epi32(Raw(bytes), 1));
  store(to + 2 * step, _mm512_extracti32x4_epi32(Raw(bytes), 2));
  store(to + 3 * step, _mm512_extracti32x4_epi32(Raw(bytes), 3));
}
void store_halves(uint8_t* first, uint8_t* second, U8 bytes) {
  const Raw sorted = _mm512_permutexvar_epi64(Raw{0, 2, 4, 6, 1, 3, 5, 7}, Raw(bytes));
  store(first, _mm512_castsi512_si256(sorted));
  store(second, _mm512_extracti64x4_epi64(sorted, 1));
}
I16 widen16(const uint8_t* from) { return I16(_mm512_cvtepu8_epi16(load<__m256i>(from))); }
I32 widen32(const uint8_t* from) { return I32(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
I32 channel(const uint8_t* from, int c) {
  const Raw pixels = _mm512_maskz_loadu_epi32(0xFFF, from);
  const I32 places = I32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 3 + c;
  return I32(_mm512_maskz_permutexvar_epi8(0x1111'1111'1111'1111, Raw(places), pixels));
}
bool any(U8 bytes) { return _mm512_test_epi32_mask(Raw(bytes), Raw(bytes)) != 0; }
uint64_t matches(U8 bytes, uint8_t byte) {
  return _mm512_cmpeq_epi8_mask(Raw(bytes), Raw(U8{} + byte));
}
size_t first_match(U8 bytes, uint8_t byte) { return _tzcnt_u64(matches(bytes, byte)); }
void put(Half* to, F32 values) { store(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

U8 shuffle(U8 bytes, U8 pattern) { return U8(_mm512_shuffle_epi8(Raw(bytes), Raw(pattern))); }
template <int kIndex>
I32 repeat(I32 values) {
  return I32(_mm512_shuffle_epi32(Raw(values), static_cast<_MM_PERM_ENUM>(kIndex * 0x55)));
}
U8 zip_low(U8 a, U8 b) { return U8(_mm512_unpacklo_epi8(Raw(a), Raw(b))); }
U8 zip_high(U8 a, U8 b) { return U8(_mm512_unpackhi_epi8(Raw(a), Raw(b))); }
I16 zip_low(I16 a, I16 b) { return I16(_mm512_unpacklo_epi16(Raw(a), Raw(b))); }
I16 zip_high(I16 a, I16 b) { return I16(_mm512_unpackhi_epi16(Raw(a), Raw(b))); }
I16 narrow(I32 a, I32 b) { return I16(_mm512_packs_epi32(Raw(a), Raw(b))); }
U8 narrow(I16 a, I16 b) { return U8(_mm512_packus_epi16(Raw(a), Raw(b))); }
I32 dot(I32 sum, I16 a, I16 b) { return I32(_mm512_dpwssd_epi32(Raw(sum), Raw(a), Raw(b))); }
I16 scale(I16 a, I16 b) { return I16(_mm512_mulhrs_epi16(Raw(a), Raw(b))); }
void stream(float* to, F32 values) { _mm512_stream_ps(to, values); }

}  // namespace
}  // namespace batchfeed

#include "kernels/jpeg_loops.h"
#include "kernels/resampling_loops.h"

// Two loops have a shorter way where bytes can cross lanes.
namespace batchfeed {
namespace {

void unstuff_by_compressing(const uint8_t*& input, const uint8_t* end, uint8_t*& output) {
  const uint8_t* from = input;
  uint8_t* to = output;
  uint64_t carried = 0;  // whether the last vector ended with 0xFF
  for (; end - from > kWidth; from += kWidth) {
    const U8 bytes = load<U8>(from);
    const uint64_t full = matches(bytes, 0xFF);
    if ((full & ~matches(load<U8>(from + 1), 0)) != 0) break;
    const uint64_t kept = ~(full << 1 | carried);
    store(to, _mm512_maskz_compress_epi8(kept, Raw(bytes)));
    to += __builtin_popcountll(kept);
    carried = full >> 63;
  }
  input = from + carried;
  output = to;
  unstuff(input, end, output);
}

// A vector of sums is 16 neighbouring bytes of the output, whatever their pixels and channels. It
// has the places of their first pair of taps in a 64-byte load, and then the weights of each pair.
// Returns false if the pixels lie too far apart for that.
bool arrange_by_bytes(Taps& taps, int channels) {
  const int pairs = (taps.count + 1) / 2, size = taps.size * channels;
  const size_t vectors = (size + kWidth - 1) / kWidth * size_t{4};
  taps.arranged_start.resize(vectors);
  taps.arranged.resize(vectors * 16 * (1 + pairs));
  int32_t* to = taps.arranged.data();
  taps.fixed.reserve(taps.fixed.size() + 1);  // an odd count's last pair is read whole
  I32 x{}, c{};
  for (int i = 0; i < 16; ++i) x[i] = i / channels, c[i] = i % channels;
  const int pixels_on = 16 / channels, channels_on = 16 % channels, last = taps.size - 1;
  for (size_t vector = 0; vector < vectors; ++vector, to += 16 * (1 + pairs)) {
    const I32 pixel = x < last ? x : last;
    const I32 places = I32(_mm512_i32gather_epi32(Raw(pixel), taps.start.data(), 4)) * channels + c;
    const int low = _mm512_reduce_min_epi32(Raw(places));
    if (_mm512_reduce_max_epi32(Raw(places)) - low + channels >= kWidth) return false;
    taps.arranged_start[vector] = low;
    store(to, (places - low) * 0x10001 + (channels << 16));
    for (int pair = 0; pair < pairs; ++pair) {
      const Raw both =
          _mm512_i32gather_epi32(Raw(pixel * taps.count + 2 * pair), taps.fixed.data(), 2);
      store(to + 16 * (1 + pair), I32(both) & (2 * pair + 1 < taps.count ? -1 : 0xFFFF));
    }
    const I32 wraps = c + channels_on >= channels;  // -1 or 0
    x += pixels_on - wraps;
    c += channels_on - (wraps & channels);
  }
  return true;
}

template <int kPairs>
void horizontal_by_bytes(const uint8_t* input, const Taps& taps, int channels, uint8_t* output) {
  const int pairs = kPairs ? kPairs : (taps.count + 1) / 2, bits = taps.bits;
  const I32 half = I32{} + (1 << (bits - 1));
  const I32 order{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const int32_t* table = taps.arranged.data();
  const int32_t* start = taps.arranged_start.data();
  for (const int32_t* end = start + taps.arranged_start.size(); start < end; start += 4) {
    I32 sums[4] = {half, half, half, half};
    BATCHFEED_UNROLLED
    for (int i = 0; i < 4; ++i, table += 16 * (1 + pairs)) {
      for (int pair = 0; pair < pairs; ++pair) {
        const Raw bytes = load<Raw>(input + start[i] + 2 * pair * channels);
        const Raw taken =
            _mm512_maskz_permutexvar_epi8(0x5555'5555'5555'5555, load<Raw>(table), bytes);
        sums[i] = dot(sums[i], I16(taken), load<I16>(table + 16 * (1 + pair)));
      }
    }
    store(output, _mm512_permutexvar_epi32(Raw(order), Raw(bytes_of(sums, bits))));
    output += kWidth;
  }
}

void arrange_either_way(Taps& taps, int channels) {
  taps.by_bytes = arrange_by_bytes(taps, channels);
  if (!taps.by_bytes) arrange(taps, channels);
}

void horizontal_either_way(const uint8_t* input, const Taps& taps, int channels, uint8_t* output) {
  if (!taps.by_bytes) return horizontal(input, taps, channels, output);
  with_pairs(taps.count,
             [&](auto pairs) { horizontal_by_bytes<pairs>(input, taps, channels, output); });
}

}  // namespace
}  // namespace batchfeed

BATCHFEED_TARGET_END

const batchfeed::Kernels batchfeed::kAvx512Kernels = [] {
  Kernels table = kernels_named("avx512");
  table.arrange = arrange_either_way;
  table.horizontal = horizontal_either_way;
  table.unstuff = unstuff_by_compressing;
  return table;
}();

#endif
