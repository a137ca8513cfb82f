// The inner loops for 8-bit pixels. Every instruction set gives the same bytes.
//
// They are written once, in `resampling_loops.h` and `jpeg_loops.h`. The file of each instruction
// set defines a few operations on its vectors, which `vectors.h` lists, and includes those two.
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

// JPEG blocks that lie side by side in the picture, each 64 quantised coefficients in zigzag order.
// Kernels read and write as if `count` were a multiple of kGroup.
struct BlockRow {
  static constexpr int kGroup = 4;

  const int16_t* coefficients;
  int count;
  int neighbours;  // 1 or 2: so many follow each other in memory...
  size_t step;     // ...and the next ones begin so many coefficients after them
  const int16_t* quantisers;
  int size;  // 1, 2, 4 or 8: the side of a block's pixels
};

// How a row's chroma is brought to the width of its luma.
enum class Widening : uint8_t {
  none,
  repeat,  // each sample serves two pixels
  smooth,  // three quarters of the nearer sample; one more is read at either end
};

// A row of a JPEG's samples. Chroma is three parts `near` and one part `far`, if that is not null.
struct YccRow {
  const uint8_t* luma;
  const uint8_t *near[2], *far[2];
  bool far_is_below;
  Widening widening;
  size_t width;
};

struct Kernels {
  // `horizontal`, `vertical` and the JPEG kernels may read this many bytes past their input's end
  // and write as many past their output's; `ycc_to_rgb` and `grey_to_rgb` write as many pixels.
  static constexpr size_t kOverrun = 64;

  const char* name;
  // Prepares quantised taps for `horizontal`.
  void (*arrange)(Taps& taps, int channels);
  void (*horizontal)(const uint8_t* input, const Taps& taps, int channels, uint8_t* output);
  void (*vertical)(const uint8_t* const* rows, const int16_t* weights, int count, int bits,
                   size_t size, uint8_t* output);
  void (*store_float)(const ScaledRow& row, float* output);
  void (*store_half)(const ScaledRow& row, Half* output);
  void (*store_brain)(const ScaledRow& row, Brain* output);

  // Copies a scan's bytes without the zero that follows each 0xFF, and moves both pointers on. It
  // stops at any other 0xFF, and may stop up to 2 * kOverrun bytes before `end`.
  void (*unstuff)(const uint8_t*& from, const uint8_t* end, uint8_t*& to);
  void (*inverse_dct)(const BlockRow& blocks, uint8_t* output, size_t stride);
  void (*ycc_to_rgb)(const YccRow& row, uint8_t* output);
  void (*grey_to_rgb)(const uint8_t* grey, size_t width, uint8_t* output);
};

// Only those for the build's architecture are defined.
extern const Kernels kPortableKernels, kSse4Kernels, kAvx2Kernels, kAvx512Kernels, kNeonKernels;

// The fastest that this CPU runs.
const Kernels& kernels();

}  // namespace batchfeed
