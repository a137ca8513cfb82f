#include "render/holes.h"

#include "cpu/cpu.h"

namespace batchfeed {
namespace {

// In several channels, zeros are a colour or a direction.
bool is_hole(float value, size_t channels) {
  return !(std::abs(value) < INFINITY) || (value == 0 && channels == 1);
}

int count_holes(const float* values, size_t count, size_t channels) {
  int holes = 0;
  for (size_t i = 0; i < count; ++i) holes += is_hole(values[i], channels);
  return holes;
}

// 1 for each pixel that is a hole; empty if there is none.
std::vector<float> holes_of(const Image& image) {
  const size_t channels = image.channels, width = image.width;
  std::vector<float> holes, values(width * channels);
  for (int y = 0; y < image.height; ++y) {
    convert(image.row(y), image.dtype, values.data(), DType::f32, values.size());
    if (cpu::vectorised<count_holes>(values.data(), values.size(), channels) == 0) continue;
    holes.resize(image.height * width);
    float* row = &holes[y * width];
    for (size_t c = 0; c < channels; ++c) {
      for (size_t x = 0; x < width; ++x) {
        row[x] = is_hole(values[x * channels + c], channels) ? 1 : row[x];
      }
    }
  }
  return holes;
}

// Resamples borrowed pixels by themselves, into `memory`.
Image resampled(const Shape& shape, const void* pixels, const Resample& resample, bool nearest,
                double outside, DType dtype, Scratch& memory) {
  Picture picture;
  picture.format = Format::raw;
  picture.shape = shape;
  picture.bytes = {nullptr, static_cast<const uint8_t*>(pixels), shape.bytes()};
  Canvas canvas;
  canvas.open(picture, 0, false, {});
  resample(canvas, nearest, outside);
  Shape made = canvas.shape();
  made.dtype = dtype;
  const Image image = Image::allocate(made, memory);
  Sink sink;
  canvas.paint(sink, Slot::of(image));
  return image;
}

}  // namespace

bool may_have_holes(const Canvas& canvas) {
  const Shape shape = canvas.shape();
  const bool floats = shape.dtype >= DType::f16 && shape.dtype <= DType::f64;
  return canvas.keeps_holes() && (shape.channels == 1 || floats);
}

void resample_around_holes(Canvas& canvas, bool has_outside, const Resample& resample) {
  const Image from = canvas.pixels();
  std::vector<float> holes = holes_of(from);
  if (holes.empty() && !(has_outside && from.channels == 1)) return resample(canvas, false, 0);
  holes.resize(static_cast<size_t>(from.height) * from.width);

  Scratch first, second;
  const Image reach = resampled({from.height, from.width, 1, DType::f32}, holes.data(), resample,
                                false, 1, DType::f32, first);
  Scratch copy;
  const uint8_t* original =
      static_cast<uint8_t*>(std::memcpy(copy.reserve(from.bytes()), from.data, from.bytes()));
  resample(canvas, false, 0);
  const Image blended = canvas.pixels();
  const Image nearest = resampled(from, original, resample, true, 0, blended.dtype, second);
  with_pixel_size(blended.pixel_bytes(), [&](auto size) {
    const auto* reached = reinterpret_cast<const float*>(reach.data);
    for (size_t i = 0; i < reach.bytes() / sizeof(float); ++i) {
      if (reached[i] != 0) std::memcpy(blended.data + i * size, nearest.data + i * size, size);
    }
  });
}

}  // namespace batchfeed
