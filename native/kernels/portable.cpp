// Plain loops, shaped so that compilers vectorise them for NEON and SSE2.

#include "cpu/cpu.h"
#include "kernels/kernels.h"

namespace batchfeed {
namespace {

uint8_t narrow(int32_t sum, int bits) {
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
    for (int c = 0; c < kBand; ++c) output[c] = narrow(sums[c], bits);
  }
}

void horizontal(const uint8_t* input, const Taps& taps, int channels, uint8_t* output) {
  int c = 0;
  for (; c + 3 <= channels; c += 3) horizontal_band<3>(input + c, taps, channels, output + c);
  for (; c < channels; ++c) horizontal_band<1>(input + c, taps, channels, output + c);
}

void vertical(const uint8_t* const* rows, const int16_t* weights, int count, int bits, size_t size,
              uint8_t* output) {
  constexpr size_t kBlock = Kernels::kOverrun;
  for (size_t at = 0; at < size; at += kBlock) {
    int32_t sums[kBlock];
    std::fill_n(sums, kBlock, 1 << (bits - 1));
    for (int k = 0; k < count; ++k) {
      const uint8_t* row = rows[k] + at;
      for (size_t i = 0; i < kBlock; ++i) sums[i] += row[i] * weights[k];
    }
    for (size_t i = 0; i < kBlock; ++i) output[at + i] = narrow(sums[i], bits);
  }
}

template <class Out>
void store(const ScaledRow& row, Out* output) {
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

const Kernels& portable_kernels() {
  static const Kernels table{"portable",   [](Taps&, int) {}, horizontal,  vertical,
                             store<float>, store<Half>,       store<Brain>};
  return table;
}

const Kernels& kernels() {
  static const Kernels& chosen = cpu::features().avx2 ? *avx2_kernels() : portable_kernels();
  return chosen;
}

}  // namespace batchfeed
