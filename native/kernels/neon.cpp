// The kernels for 64-bit Arm, which always has NEON.
#include "kernels/vectors.h"

#if defined(__aarch64__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__

#include <arm_neon.h>

namespace batchfeed {
namespace {

constexpr int kWidth = 16;
BATCHFEED_VECTOR_TYPES

template <class At>
U8 load_lanes(At at) {
  return load<U8>(at(0));
}
void store_lanes(uint8_t* to, size_t, U8 bytes) { store(to, bytes); }
void store_halves(uint8_t* first, uint8_t* second, U8 bytes) {
  vst1_u8(first, vget_low_u8(bytes));
  vst1_u8(second, vget_high_u8(bytes));
}
U8 shuffle(U8 bytes, U8 pattern) { return vqtbl1q_u8(bytes, pattern); }
I16 widen16(const uint8_t* from) { return I16(vmovl_u8(vld1_u8(from))); }
I32 widen32(const uint8_t* from) {
  return I32(shuffle(U8(U32{load<uint32_t>(from)}), U8(I32{0, 1, 2, 3} - 256)));
}
I32 channel(const uint8_t* from, int c) {
  // Subtracting 256 sets the upper three bytes of each index, which the shuffle then zeroes.
  const U8 pixels = vcombine_u8(vld1_u8(from), vld1_u8(from + 4));
  return I32(shuffle(pixels, U8(I32{0, 3, 10, 13} + (c - 256))));
}
bool any(U8 bytes) { return vmaxvq_u32(U32(bytes)) != 0; }
size_t first_match(U8 bytes, uint8_t byte) {
  const uint64_t nibbles =
      vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16(U16(bytes == byte), 4)), 0);
  return nibbles == 0 ? kWidth : __builtin_ctzll(nibbles) / 4;
}
void put(Half* to, F32 values) { store(to, vcvt_f16_f32(values)); }

template <int kIndex>
I32 repeat(I32 values) {
  return vdupq_laneq_s32(values, kIndex);
}
U8 zip_low(U8 a, U8 b) { return vzip1q_u8(a, b); }
U8 zip_high(U8 a, U8 b) { return vzip2q_u8(a, b); }
I16 zip_low(I16 a, I16 b) { return vzip1q_s16(a, b); }
I16 zip_high(I16 a, I16 b) { return vzip2q_s16(a, b); }
I16 narrow(I32 a, I32 b) { return vqmovn_high_s32(vqmovn_s32(a), b); }
U8 narrow(I16 a, I16 b) { return vqmovun_high_s16(vqmovun_s16(a), b); }
I32 dot(I32 sum, I16 a, I16 b) {
  const I32 pairs = vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
  return I32(U32(sum) + U32(pairs));
}
I16 scale(I16 a, I16 b) { return vqrdmulhq_s16(a, b); }
void stream(float* to, F32 values) { store(to, values); }

}  // namespace
}  // namespace batchfeed

#include "kernels/jpeg_loops.h"
#include "kernels/resampling_loops.h"

const batchfeed::Kernels batchfeed::kNeonKernels = kernels_named("neon");

#endif
