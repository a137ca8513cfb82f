// The kernels for x86 CPUs without AVX2.
#include "kernels/vectors.h"

#ifdef __x86_64__

#include <immintrin.h>

BATCHFEED_TARGET_BEGIN("sse4.2")

namespace batchfeed {
namespace {

constexpr int kWidth = 16;
BATCHFEED_VECTOR_TYPES
using Raw = __m128i;

template <class At>
U8 load_lanes(At at) {
  return load<U8>(at(0));
}
void store_lanes(uint8_t* to, size_t, U8 bytes) { store(to, bytes); }
void store_halves(uint8_t* first, uint8_t* second, U8 bytes) {
  store(first, Raw(bytes)[0]);
  store(second, Raw(bytes)[1]);
}
I16 widen16(const uint8_t* from) { return I16(_mm_cvtepu8_epi16(Raw{load<int64_t>(from)})); }
I32 widen32(const uint8_t* from) { return I32(_mm_cvtepu8_epi32(Raw{load<int32_t>(from)})); }
I32 channel(const uint8_t* from, int c) {
  // Subtracting 256 sets the upper three bytes of each index, which the shuffle then zeroes.
  const Raw pixels{load<int64_t>(from), load<int32_t>(from + 8)};
  return I32(_mm_shuffle_epi8(pixels, Raw(I32{0, 3, 6, 9} + (c - 256))));
}
bool any(U8 bytes) { return _mm_testz_si128(Raw(bytes), Raw(bytes)) == 0; }
size_t first_match(U8 bytes, uint8_t byte) {
  return __builtin_ctz(_mm_movemask_epi8(Raw(bytes == byte)) | 1 << kWidth);
}
void put(Half* to, F32 values) {
  for (int i = 0; i < 4; ++i) to[i] = Half(values[i]);
}

U8 shuffle(U8 bytes, U8 pattern) { return U8(_mm_shuffle_epi8(Raw(bytes), Raw(pattern))); }
template <int kIndex>
I32 repeat(I32 values) {
  return I32(_mm_shuffle_epi32(Raw(values), kIndex * 0x55));
}
U8 zip_low(U8 a, U8 b) { return U8(_mm_unpacklo_epi8(Raw(a), Raw(b))); }
U8 zip_high(U8 a, U8 b) { return U8(_mm_unpackhi_epi8(Raw(a), Raw(b))); }
I16 zip_low(I16 a, I16 b) { return I16(_mm_unpacklo_epi16(Raw(a), Raw(b))); }
I16 zip_high(I16 a, I16 b) { return I16(_mm_unpackhi_epi16(Raw(a), Raw(b))); }
I16 narrow(I32 a, I32 b) { return I16(_mm_packs_epi32(Raw(a), Raw(b))); }
U8 narrow(I16 a, I16 b) { return U8(_mm_packus_epi16(Raw(a), Raw(b))); }
I32 dot(I32 sum, I16 a, I16 b) { return I32(U32(sum) + U32(_mm_madd_epi16(Raw(a), Raw(b)))); }
I16 scale(I16 a, I16 b) { return I16(_mm_mulhrs_epi16(Raw(a), Raw(b))); }
void stream(float* to, F32 values) { _mm_stream_ps(to, values); }

}  // namespace
}  // namespace batchfeed

#include "kernels/jpeg_loops.h"
#include "kernels/resampling_loops.h"

BATCHFEED_TARGET_END

const batchfeed::Kernels batchfeed::kSse4Kernels = kernels_named("sse4");

#endif
