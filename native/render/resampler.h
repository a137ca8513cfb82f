// Separable resampling, one output row at a time.
#pragma once

#include <vector>

#include "codecs/jpeg.h"
#include "kernels/taps.h"
#include "render/collage.h"

namespace batchfeed {

// Rows are resampled across, into a ring that stays in the L1 cache, and then down. For 8-bit
// pixels both passes round and clamp, as Pillow's do; other dtypes go through float32.
class Resampler {
 public:
  // The caller builds both, names the source window that they ask for, and opens.
  Taps across, down;

  void read_from(const jpeg::Window& window);
  void read_from(const Collage& collage, const Rect& window, int channels);  // of bytes

  // Row y of the window. It is valid until the next call, or longer if it lies in memory.
  const uint8_t* source_row(int y);

  // Rows will have the window's dtype or float32. With `down_first`, 8-bit rows take the two passes
  // in the other order. A decoder or a collage needs 8 bits and the usual order, and a decoder
  // also that rows are asked for from the top down.
  void open(DType dtype, bool down_first);

  // Instead of all that, makes `picked` give these columns of an 8-bit window's rows. They count
  // from `first`, and negative ones yield anything.
  void pick(const Image& window, const std::vector<int>& columns, int first);
  uint8_t* picked(int y);

  // Output row y, which the caller may change. It is valid until the next call.
  uint8_t* row(int y);

  int64_t decode_time = 0;  // nanoseconds in the decoder, summed until the owner clears it

 private:
  const uint8_t* resampled_across(int y);
  const uint8_t* decoded_row(int y);
  void prefetch(int y);
  void across_floats(int y, float* output);
  void down_floats(int y);

  Image window_;
  jpeg::Decoder* decoder_ = nullptr;
  const Collage* collage_ = nullptr;
  Rect collage_window_;
  int decoded_ = 0, resampled_ = 0;  // the first rows that the decoder and the ring lack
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
