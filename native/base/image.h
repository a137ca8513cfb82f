// Pixels in memory: rows of interleaved channels.
#pragma once

#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/errors.h"

namespace batchfeed {

struct Rect {
  int top = 0, left = 0, height = 0, width = 0;
};

struct Shape {
  int height = 0, width = 0, channels = 0;
  DType dtype = DType::u8;

  size_t pixel_bytes() const { return channels * size_of(dtype); }
  size_t row_bytes() const { return width * pixel_bytes(); }
  size_t bytes() const { return height * row_bytes(); }
};

// A view. Only pixels from `allocate` may be written through it.
struct Image : Shape {
  uint8_t* data = nullptr;
  size_t stride = 0;             // bytes from a row to the next
  const uint8_t* end = nullptr;  // the first byte that must not be read

  // Rows are packed, unless `stride` asks for more room.
  static Image allocate(const Shape& shape, Scratch& scratch, size_t stride = 0) {
    stride = std::max(stride, shape.row_bytes());
    uint8_t* memory = scratch.reserve(shape.height * stride);
    return {shape, memory, stride, memory + shape.height * stride + Scratch::kSlack};
  }

  uint8_t* row(int y) const { return data + y * stride; }

  Image window(const Rect& rect) const {
    Image part = *this;
    part.data = row(rect.top) + rect.left * pixel_bytes();
    part.height = rect.height;
    part.width = rect.width;
    return part;
  }
};

// Calls `function` with a pixel's size, as a constant for common sizes so that copies inline.
template <class Function>
void with_pixel_size(size_t size, Function function) {
  switch (size) {
    case 1: return function(std::integral_constant<size_t, 1>{});
    case 2: return function(std::integral_constant<size_t, 2>{});
    case 3: return function(std::integral_constant<size_t, 3>{});
    case 4: return function(std::integral_constant<size_t, 4>{});
    case 8: return function(std::integral_constant<size_t, 8>{});
    default: return function(size);
  }
}

// One pixel of an image of `shape`, from one value or one for each channel.
inline void make_pixel(const double* values, int count, const Shape& shape,
                       std::vector<uint8_t>& pixel) {
  require(count == 1 || count == shape.channels, "a colour does not match the channels");
  pixel.resize(shape.pixel_bytes());
  for (int c = 0; c < shape.channels; ++c) {
    convert(values + c % count, DType::f64, &pixel[c * size_of(shape.dtype)], shape.dtype, 1);
  }
}

// ITU-R 601 luma in 16-bit fixed point, which gives Pillow's greys exactly.
inline uint8_t luma(const uint8_t* rgb) {
  return static_cast<uint8_t>((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

// Turns 8-bit RGB pixels into one grey channel, in place.
inline void rgb_to_grey(Image& image) {
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    for (size_t x = 0; x < static_cast<size_t>(image.width); ++x) row[x] = luma(row + 3 * x);
  }
  image.channels = 1;
}

}  // namespace batchfeed
