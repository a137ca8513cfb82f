// Decodes a window of a frame, row by row and a few rows of MCUs ahead, so that nothing leaves the
// CPU's caches on the way from bits to pixels.
#pragma once

#include "jpeg/scan.h"
#include "kernels/kernels.h"

namespace batchfeed::jpeg {

class Decoder {
 public:
  // `window` is in the coordinates of the frame at 1/`reduction` scale. Returns false if the file
  // is left to libjpeg after all. This and `advance` throw BadSample.
  bool open(const Frame& frame, const Rect& window, int reduction, const Bytes& entry_points);

  // Decodes until `row` can make the window's row y, and returns the first row that it cannot.
  // Those before y are lost.
  int advance(int y);

  // Writes RGB, or one channel of a grey frame. It may also write `bytes_before_row`, and kMargin
  // bytes after the row.
  void row(int y, int channels, uint8_t* output);
  size_t bytes_before_row() const { return widening_ == Widening::none ? 0 : window_.left % 2 * 3; }
  static constexpr size_t kMargin = 3 * Kernels::kOverrun;

  Scan scan;

 private:
  // A component's samples in the selected MCUs, as a ring of rows.
  struct Plane {
    int size;             // of a block's side
    int across, down;     // blocks in an MCU
    int height, width;    // of the whole component
    size_t stride, rows;  // of the ring; `rows` is a power of two
    int left;             // the component's column that the ring's rows start with
    uint8_t* data;

    uint8_t* at(int y, int x) const { return data + (y & (rows - 1)) * stride + (x - left); }
  };

  void store(const Run& run);
  const uint8_t* chroma_row(const Plane& plane, int y) const;

  Frame frame_;
  Rect window_, mcus_;
  std::array<Plane, kMaxComponents> planes_{};
  Widening widening_ = Widening::none;
  bool half_height_ = false, blends_rows_ = false;  // of the chroma
  Scratch memory_, spare_;
};

}  // namespace batchfeed::jpeg
