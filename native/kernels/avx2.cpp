// The kernels for AVX2.
#include "kernels/vectors.h"

#ifdef __x86_64__

#include <immintrin.h>

BATCHFEED_TARGET_BEGIN("avx2,f16c,bmi")

namespace batchfeed {
namespace {

constexpr int kWidth = 32;
BATCHFEED_VECTOR_TYPES
using Raw = __m256i;

template <class At>
U8 load_lanes(At at) {
  return U8(_mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(at(0))),
                                    load<__m128i>(at(1)), 1));
}
void store_lanes(uint8_t* to, size_t step, U8 bytes) {
  store(to, _mm256_castsi256_si128(Raw(bytes)));
  store(to + step, _mm256_extracti128_si256(Raw(bytes), 1));
}
void store_halves(uint8_t* first, uint8_t* second, U8 bytes) {
  const Raw sorted = _mm256_permute4x64_epi64(Raw(bytes), 0b11'01'10'00);
  store(first, _mm256_castsi256_si128(sorted));
  store(second, _mm256_extracti128_si256(sorted, 1));
}
I16 widen16(const uint8_t* from) { return I16(_mm256_cvtepu8_epi16(load<__m128i>(from))); }
I32 widen32(const uint8_t* from) { return I32(_mm256_cvtepu8_epi32(__m128i{load<int64_t>(from)})); }
I32 channel(const uint8_t* from, int c) {
  // The second lane is loaded from byte 8, not 12, so that no load passes the eighth pixel.
  // Subtracting 256 sets the upper three bytes of each index, which the shuffle then zeroes.
  const U8 pixels = load_lanes([=](int lane) { return from + 8 * lane; });
  return I32(_mm256_shuffle_epi8(Raw(pixels), Raw(I32{0, 3, 6, 9, 4, 7, 10, 13} + (c - 256))));
}
bool any(U8 bytes) { return _mm256_testz_si256(Raw(bytes), Raw(bytes)) == 0; }
size_t first_match(U8 bytes, uint8_t byte) {
  return _tzcnt_u32(_mm256_movemask_epi8(Raw(bytes == byte)));
}
void put(Half* to, F32 values) { store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }

U8 shuffle(U8 bytes, U8 pattern) { return U8(_mm256_shuffle_epi8(Raw(bytes), Raw(pattern))); }
template <int kIndex>
I32 repeat(I32 values) {
  return I32(_mm256_shuffle_epi32(Raw(values), kIndex * 0x55));
}
U8 zip_low(U8 a, U8 b) { return U8(_mm256_unpacklo_epi8(Raw(a), Raw(b))); }
U8 zip_high(U8 a, U8 b) { return U8(_mm256_unpackhi_epi8(Raw(a), Raw(b))); }
I16 zip_low(I16 a, I16 b) { return I16(_mm256_unpacklo_epi16(Raw(a), Raw(b))); }
I16 zip_high(I16 a, I16 b) { return I16(_mm256_unpackhi_epi16(Raw(a), Raw(b))); }
I16 narrow(I32 a, I32 b) { return I16(_mm256_packs_epi32(Raw(a), Raw(b))); }
U8 narrow(I16 a, I16 b) { return U8(_mm256_packus_epi16(Raw(a), Raw(b))); }
I32 dot(I32 sum, I16 a, I16 b) { return I32(U32(sum) + U32(_mm256_madd_epi16(Raw(a), Raw(b)))); }
I16 scale(I16 a, I16 b) { return I16(_mm256_mulhrs_epi16(Raw(a), Raw(b))); }
void stream(float* to, F32 values) { _mm256_stream_ps(to, values); }

}  // namespace
}  // namespace batchfeed

#include "kernels/jpeg_loops.h"
#include "kernels/resampling_loops.h"

BATCHFEED_TARGET_END

const batchfeed::Kernels batchfeed::kAvx2Kernels = kernels_named("avx2");

#endif
