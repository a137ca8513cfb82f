// The inner loops for 8-bit pixels. Every implementation gives the same bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "kernels/taps.h"

namespace batchfeed {

// A row of pixels to be stored as value * scale[channel] + bias[channel].
struct ScaledRow {
  const uint8_t* pixels;
  size_t width;
  int channels;
  const float* scale;
  const float* bias;
  size_t plane;  // elements from a channel to the next in the output; 0 keeps them interleaved
  bool bypass_caches;  // a hint; the pool fences such stores before it reports rows as done
};

struct Kernels {
  // `horizontal` may read this many bytes past its input's end and write as many past its
  // output's. `vertical` may do the same.
  static constexpr size_t kOverrun = 32;

  const char* name;
  // Prepares quantised taps for `horizontal`.
  void (*arrange)(Taps& taps, int channels);
  void (*horizontal)(const uint8_t* input, const Taps& taps, int channels, uint8_t* output);
  void (*vertical)(const uint8_t* const* rows, const int16_t* weights, int count, int bits,
                   size_t size, uint8_t* output);
  void (*store_float)(const ScaledRow& row, float* output);
  void (*store_half)(const ScaledRow& row, Half* output);
  void (*store_brain)(const ScaledRow& row, Brain* output);
};

const Kernels& portable_kernels();

// Null in a build for another architecture.
const Kernels* avx2_kernels();

// The fastest that this CPU runs.
const Kernels& kernels();

}  // namespace batchfeed
