#include "render/sink.h"

#include "base/errors.h"
#include "cpu/cpu.h"
#include "kernels/kernels.h"

namespace batchfeed {
namespace {

void split_rgb(const uint8_t* __restrict pixels, size_t width, uint8_t* __restrict red,
               uint8_t* __restrict green, uint8_t* __restrict blue) {
  for (size_t x = 0; x < width; ++x) {
    red[x] = pixels[3 * x];
    green[x] = pixels[3 * x + 1];
    blue[x] = pixels[3 * x + 2];
  }
}

}  // namespace

void Sink::open(const Slot& slot, const Shape& shape, const Scaling& scaling) {
  require(
      shape.height <= slot.height && shape.width <= slot.width && shape.channels == slot.channels,
      "the image does not fit its place in the batch");
  slot_ = slot;
  shape_ = shape;
  gains_ = scaling.gains;
  scale_ = scaling.scale;
  bias_ = scaling.bias;
  splits_bytes_ = scale_.empty() && slot.plane != 0 && shape.channels == 3 &&
                  shape.dtype == DType::u8 && slot.dtype == DType::u8;
  scaled_ = !scale_.empty() || slot.plane != 0;  // only the scaling code knows planes
  if (scaled_) {
    scale_.resize(shape.channels, 1);
    bias_.resize(shape.channels, 0);
  }
}

void Sink::write(int y, const uint8_t* pixels, int count, size_t stride) {
  const size_t pitch = slot_.width;
  const auto put = gains_ ? &Sink::store_with_gains : &Sink::store;
  // Rows without gaps on either side are one long row, which is what makes small images fast.
  if (shape_.width == slot_.width && stride == shape_.row_bytes()) {
    return (this->*put)(y * pitch, pixels, count * pitch);
  }
  for (int i = 0; i < count; ++i) (this->*put)((y + i) * pitch, pixels + i * stride, shape_.width);
}

void Sink::store_with_gains(size_t offset, const uint8_t* pixels, size_t width) {
  const HsvGains gains = gains_.value_or(HsvGains{});
  if (splits_bytes_) return gains.apply(pixels, width, slot_.data + offset, slot_.plane);
  constexpr size_t kBlock = 1024;
  alignas(64) uint8_t changed[3 * kBlock];
  for (size_t at = 0; at < width; at += kBlock) {
    const size_t count = std::min(kBlock, width - at);
    gains.apply(pixels + 3 * at, count, changed, 0);
    store(offset + at, changed, count);
  }
}

void Sink::store(size_t offset, const uint8_t* pixels, size_t width) {
  uint8_t* to = slot_.data + offset * (slot_.plane ? size_of(slot_.dtype) : slot_.pixel_bytes());
  if (!scaled_) return convert(pixels, shape_.dtype, to, slot_.dtype, width * shape_.channels);
  if (splits_bytes_) {
    return cpu::vectorised<split_rgb>(pixels, width, to, to + slot_.plane, to + 2 * slot_.plane);
  }
  const ScaledRow row{pixels,       width,       shape_.channels,    scale_.data(),
                      bias_.data(), slot_.plane, slot_.bypass_caches};
  if (shape_.dtype == DType::u8 && slot_.dtype == DType::f32) {
    kernels().store_float(row, reinterpret_cast<float*>(to));
  } else if (shape_.dtype == DType::u8 && slot_.dtype == DType::f16) {
    kernels().store_half(row, reinterpret_cast<Half*>(to));
  } else if (shape_.dtype == DType::u8 && slot_.dtype == DType::bf16) {
    kernels().store_brain(row, reinterpret_cast<Brain*>(to));
  } else {
    store_scaled(to, pixels, width);
  }
}

// Any dtype to any dtype, by way of float32.
void Sink::store_scaled(uint8_t* to, const uint8_t* pixels, size_t width) {
  constexpr size_t kBlock = 1024;
  const size_t channels = shape_.channels, element = size_of(slot_.dtype);
  values_.resize(kBlock * channels);
  channel_.resize(kBlock);
  for (size_t at = 0; at < width; at += kBlock) {
    const size_t count = std::min(kBlock, width - at);
    convert(pixels + at * shape_.pixel_bytes(), shape_.dtype, values_.data(), DType::f32,
            count * channels);
    for (size_t c = 0; c < channels; ++c) {
      float* results = slot_.plane ? channel_.data() : &values_[c];
      const size_t step = slot_.plane ? 1 : channels;
      const float scale = scale_[c], bias = bias_[c];
      for (size_t x = 0; x < count; ++x)
        results[x * step] = values_[x * channels + c] * scale + bias;
      if (slot_.plane) {
        convert(results, DType::f32, to + (c * slot_.plane + at) * element, slot_.dtype, count);
      }
    }
    if (!slot_.plane) {
      convert(values_.data(), DType::f32, to + at * channels * element, slot_.dtype,
              count * channels);
    }
  }
}

void Sink::pad(double value) {
  if (shape_.height == slot_.height && shape_.width == slot_.width) return;
  const size_t planes = slot_.plane ? slot_.channels : 1;
  const size_t per_pixel = slot_.channels / planes;
  with_type(slot_.dtype, [&](auto element) {
    element = saturate<decltype(element)>(value);
    for (size_t c = 0; c < planes; ++c) {
      auto* row = reinterpret_cast<decltype(element)*>(slot_.data) + c * slot_.plane;
      for (int y = 0; y < slot_.height; ++y, row += slot_.width * per_pixel) {
        const size_t covered = y < shape_.height ? shape_.width : 0;
        std::fill(row + covered * per_pixel, row + slot_.width * per_pixel, element);
      }
    }
  });
}

}  // namespace batchfeed
