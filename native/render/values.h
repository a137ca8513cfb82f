// Loops over pixel values of any dtype, for the colour instructions.
#pragma once

#include <array>
#include <vector>

#include "cpu/cpu.h"
#include "render/canvas.h"

namespace batchfeed {

// These take their arguments by value, unlike std::min and std::max, so loops over them vectorise.
inline float least(float a, float b) { return a < b ? a : b; }
inline float most(float a, float b) { return a > b ? a : b; }
inline float clamped(float value, float top) { return least(most(value, 0), top); }

inline size_t pixel_count(const Shape& shape) {
  return static_cast<size_t>(shape.height) * shape.width;
}

// Rounds and saturates as `convert` does, but quickly for bytes.
void store_values(const float* values, size_t count, DType dtype, uint8_t* to);

constexpr size_t kValueBlock = 512;  // pixels

// Calls `visit(values, pixels, first)` on interleaved float32 copies of runs of an image's pixels,
// and stores them back if `kChanges`. The image must have no gaps between rows.
template <bool kChanges, class Visit>
void for_blocks(const Image& image, Visit visit) {
  thread_local std::vector<float> values;
  values.resize(kValueBlock * image.channels);
  for (size_t first = 0; first < pixel_count(image); first += kValueBlock) {
    const size_t pixels = std::min(kValueBlock, pixel_count(image) - first);
    uint8_t* data = image.data + first * image.pixel_bytes();
    convert(data, image.dtype, values.data(), DType::f32, pixels * image.channels);
    visit(values.data(), pixels, first);
    if (kChanges) store_values(values.data(), pixels * image.channels, image.dtype, data);
  }
}

// Replaces each value with `function(value, channel)`; for bytes, through tables.
template <class Function>
void map_values(const Image& image, Function function) {
  const size_t channels = image.channels;
  if (image.dtype != DType::u8) {
    return for_blocks<true>(image, [&](float* values, size_t pixels, size_t) {
      for (size_t c = 0; c < channels; ++c) {
        for (size_t i = c; i < pixels * channels; i += channels) values[i] = function(values[i], c);
      }
    });
  }
  for (size_t c = 0; c < channels; ++c) {
    std::array<float, 256> results{};
    std::array<uint8_t, 256> table{};
    for (int value = 0; value < 256; ++value)
      results[value] = function(static_cast<float>(value), c);
    store_values(results.data(), 256, DType::u8, table.data());
    uint8_t* const data = image.data;
    const size_t count = pixel_count(image) * channels;
    for (size_t i = c; i < count; i += channels) data[i] = table[data[i]];
  }
}

std::vector<double> channel_means(const Image& image);

}  // namespace batchfeed
