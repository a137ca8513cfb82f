// The kernels for any CPU. Resampling is in plain loops, which also serve the other instruction
// sets for rare numbers of channels; JPEG has the shared loops, on vectors worked element by
// element.
#include "cpu/cpu.h"
#include "kernels/vectors.h"

namespace batchfeed {
namespace {

constexpr int kWidth = 16;
BATCHFEED_VECTOR_TYPES

template <class Vector, class Element>
Vector each(Element element) {
  Vector result{};
  for (int i = 0; i < static_cast<int>(kWidth / sizeof result[0]); ++i) result[i] = element(i);
  return result;
}

template <class At>
U8 load_lanes(At at) {
  return load<U8>(at(0));
}
void store_lanes(uint8_t* to, size_t, U8 bytes) { store(to, bytes); }
void store_halves(uint8_t* first, uint8_t* second, U8 bytes) {
  for (int i = 0; i < 8; ++i) {
    first[i] = bytes[i];
    second[i] = bytes[8 + i];
  }
}
I16 widen16(const uint8_t* from) {
  return each<I16>([&](int i) { return from[i]; });
}
bool any(U8 bytes) { return (U32(bytes)[0] | U32(bytes)[1] | U32(bytes)[2] | U32(bytes)[3]) != 0; }
size_t first_match(U8 bytes, uint8_t byte) {
  size_t i = 0;
  while (i < kWidth && bytes[i] != byte) ++i;
  return i;
}

U8 shuffle(U8 bytes, U8 pattern) {
  return each<U8>([&](int i) { return pattern[i] < kWidth ? bytes[pattern[i]] : 0; });
}
template <int kIndex>
I32 repeat(I32 values) {
  return I32{} + values[kIndex];
}
I16 zip_low(I16 a, I16 b) {
  return each<I16>([&](int i) { return (i % 2 ? b : a)[i / 2]; });
}
I16 zip_high(I16 a, I16 b) {
  return each<I16>([&](int i) { return (i % 2 ? b : a)[4 + i / 2]; });
}
I16 narrow(I32 a, I32 b) {
  return each<I16>([&](int i) { return std::clamp(+(i < 4 ? a : b)[i % 4], -32768, 32767); });
}
U8 narrow(I16 a, I16 b) {
  return each<U8>([&](int i) { return std::clamp(+(i < 8 ? a : b)[i % 8], 0, 255); });
}
I32 dot(I32 sum, I16 a, I16 b) {
  return I32(U32(sum) +
             each<U32>([&](int i) { return a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1]; }));
}
I16 scale(I16 a, I16 b) {
  return each<I16>([&](int i) { return (a[i] * b[i] + 0x4000) >> 15; });
}

}  // namespace
}  // namespace batchfeed

#include "kernels/jpeg_loops.h"

namespace batchfeed {
namespace {

uint8_t byte_of(int32_t sum, int bits) {
  return static_cast<uint8_t>(std::clamp(sum >> bits, 0, 255));
}

// Resamples kBand adjacent channels of pixels that are `step` bytes apart.
template <int kBand>
void horizontal_band(const uint8_t* input, const Taps& taps, size_t step, uint8_t* output) {
  const int16_t* weights = taps.fixed.data();
  const int size = taps.size, count = taps.count, bits = taps.bits;
  for (int x = 0; x < size; ++x, weights += count, output += step) {
    const uint8_t* pixel = input + taps.start[x] * step;
    int32_t sums[kBand];
    std::fill_n(sums, kBand, 1 << (bits - 1));
    for (int k = 0; k < count; ++k, pixel += step) {
      for (int c = 0; c < kBand; ++c) sums[c] += pixel[c] * weights[k];
    }
    for (int c = 0; c < kBand; ++c) output[c] = byte_of(sums[c], bits);
  }
}

void horizontal(const uint8_t* input, const Taps& taps, int channels, uint8_t* output) {
  int c = 0;
  for (; c + 3 <= channels; c += 3) horizontal_band<3>(input + c, taps, channels, output + c);
  for (; c < channels; ++c) horizontal_band<1>(input + c, taps, channels, output + c);
}

void vertical(const uint8_t* const* rows, const int16_t* weights, int count, int bits, size_t size,
              uint8_t* output) {
  constexpr size_t kBlock = 32;
  for (size_t at = 0; at < size; at += kBlock) {
    int32_t sums[kBlock];
    std::fill_n(sums, kBlock, 1 << (bits - 1));
    for (int k = 0; k < count; ++k) {
      const uint8_t* row = rows[k] + at;
      for (size_t i = 0; i < kBlock; ++i) sums[i] += row[i] * weights[k];
    }
    for (size_t i = 0; i < kBlock; ++i) output[at + i] = byte_of(sums[i], bits);
  }
}

template <class Out>
void store_row(const ScaledRow& row, Out* output) {
  const size_t channels = row.channels;
  const size_t step = row.plane ? 1 : channels;
  for (size_t c = 0; c < channels; ++c) {
    const uint8_t* from = row.pixels + c;
    Out* to = output + c * std::max<size_t>(row.plane, 1);
    const float scale = row.scale[c], bias = row.bias[c];
    for (size_t x = 0; x < row.width; ++x) {
      to[x * step] = Out(static_cast<float>(from[x * channels]) * scale + bias);
    }
  }
}

}  // namespace

const Kernels kPortableKernels{"portable",       [](Taps&, int) {}, horizontal,       vertical,
                               store_row<float>, store_row<Half>,   store_row<Brain>, unstuff,
                               inverse_dct,      ycc_to_rgb,        grey_to_rgb};

const Kernels& kernels() {
  static const Kernels& chosen = *[] {
#ifdef __x86_64__
    if (cpu::features().avx512) return &kAvx512Kernels;
    if (cpu::features().avx2) return &kAvx2Kernels;
    if (cpu::features().sse42) return &kSse4Kernels;
#elif defined(__aarch64__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    if (cpu::features().neon) return &kNeonKernels;
#endif
    return &kPortableKernels;
  }();
  return chosen;
}

}  // namespace batchfeed
