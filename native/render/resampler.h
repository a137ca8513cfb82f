// Separable resampling, one output row at a time.
#pragma once

#include <vector>

#include "base/image.h"
#include "kernels/taps.h"

namespace batchfeed {

// Rows are resampled across, into a ring that stays in the L1 cache, and then down. For 8-bit
// pixels both passes round and clamp, as Pillow's do; other dtypes go through float32.
class Resampler {
 public:
  // The caller builds both, then opens the source window that they ask for.
  Taps across, down;

  // Rows will have the window's dtype or float32. With `down_first`, 8-bit rows take the two passes
  // in the other order.
  void open(const Image& window, DType dtype, bool down_first);

  // Output row y, which the caller may change. It is valid until the next call.
  uint8_t* row(int y);

 private:
  const uint8_t* resampled_across(int y);
  const uint8_t* source_row(int y);
  void prefetch(int y);
  void across_floats(int y, float* output);
  void down_floats(int y);

  Image window_;
  DType dtype_ = DType::u8;
  bool down_first_ = false;
  int prefetched_ = 0;  // rows before this have asked for a later one
  size_t values_ = 0;   // in an output row
  size_t pitch_ = 0;    // of the ring
  Scratch ring_memory_, input_memory_, between_memory_, output_memory_;
  uint8_t* ring_ = nullptr;
  uint8_t* output_ = nullptr;
  std::vector<int> held_;  // the window row in each place of the ring
  std::vector<const uint8_t*> rows_;
  std::vector<float> sums_;
};

}  // namespace batchfeed
