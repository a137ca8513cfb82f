// What the shared loops ask of an instruction set. Its file includes this first, and then defines,
// between BATCHFEED_TARGET_BEGIN and _END and in an unnamed namespace:
//
//   kWidth                    bytes in a vector, which is kWidth / 16 independent lanes
//   U8, I16, I32, F32         vectors, by BATCHFEED_VECTOR_TYPES; the compiler does their
//   arithmetic load_lanes(at)            lane i from the address at(i) store_lanes(to, step, v)
//   lane i to `to + i * step` store_halves(a, b, v)     the lanes' first 8 bytes one after another
//   to a, and the others to b widen16(p), widen32(p)    as many bytes as the result has elements
//   channel(p, c)             channel c of as many RGB pixels as an I32 has elements
//   shuffle(v, pattern)       each lane's bytes by the pattern's; negative ones give 0
//   repeat<i>(v)              each lane's i-th 32 bits, four times
//   zip_low, zip_high         each lane's lower or upper halves of two U8 or I16, interleaved
//   narrow(a, b)              two I32 to I16, or two I16 to U8, lane by lane and saturating
//   dot(sum, a, b)            sum + the products of two I16, added in pairs
//   scale(a, b)               (a * b + 0x4000) >> 15
//   any(v)                    whether a bit is set
//   first_match(v, byte)      the index of the first such byte, or kWidth
//   put(Half*, v), stream(float*, v)    conversion to float16, and a store past the caches
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/kernels.h"

// Only the functions between these two use the named instructions, so the library loads on any CPU.
#define BATCHFEED_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BATCHFEED_TARGET_BEGIN(names) \
  BATCHFEED_PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define BATCHFEED_TARGET_END BATCHFEED_PRAGMA(clang attribute pop)
#else
#define BATCHFEED_TARGET_BEGIN(names) \
  BATCHFEED_PRAGMA(GCC push_options) BATCHFEED_PRAGMA(GCC target(names))
#define BATCHFEED_TARGET_END BATCHFEED_PRAGMA(GCC pop_options)
#endif

#define BATCHFEED_VECTOR_TYPES                               \
  using U8 = uint8_t __attribute__((vector_size(kWidth)));   \
  using I16 = int16_t __attribute__((vector_size(kWidth)));  \
  using U16 = uint16_t __attribute__((vector_size(kWidth))); \
  using I32 = int32_t __attribute__((vector_size(kWidth)));  \
  using U32 = uint32_t __attribute__((vector_size(kWidth))); \
  using F32 = float __attribute__((vector_size(kWidth)));    \
  template <class Vector>                                    \
  Vector load(const void* from) {                            \
    Vector vector;                                           \
    std::memcpy(&vector, from, sizeof vector);               \
    return vector;                                           \
  }                                                          \
  template <class Vector>                                    \
  void store(void* to, Vector vector) {                      \
    std::memcpy(to, &vector, sizeof vector);                 \
  }

#define BATCHFEED_INLINE __attribute__((always_inline)) inline
#define BATCHFEED_UNROLLED _Pragma("GCC unroll 16")

namespace batchfeed {

// A pattern for `shuffle` that is the same in all lanes: byte i comes from source(i).
template <size_t kBytes, class Source>
constexpr std::array<int8_t, kBytes> pattern_of(Source source) {
  std::array<int8_t, kBytes> bytes{};
  for (size_t i = 0; i < kBytes; ++i)
    bytes[i] = static_cast<int8_t>(source(static_cast<int>(i % 16)));
  return bytes;
}

// Two 16-bit weights as `dot` wants them.
constexpr int32_t pair_of(int first, int second) {
  constexpr int kShift = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 16 : 0;
  return static_cast<int32_t>((first & 0xFFFFU) << kShift | (second & 0xFFFFU) << (16 - kShift));
}

inline int32_t weight_pair(const int16_t* weights, int k, int count) {
  return pair_of(k < count ? weights[k] : 0, k + 1 < count ? weights[k + 1] : 0);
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

}  // namespace batchfeed
