#include "render/values.h"

namespace batchfeed {

namespace {

void store_bytes(const float* values, size_t count, uint8_t* to) {
  for (size_t i = 0; i < count; ++i) {
    to[i] = static_cast<uint8_t>(static_cast<int32_t>(clamped(values[i] + 0.5F, 255)));
  }
}

}  // namespace

void store_values(const float* values, size_t count, DType dtype, uint8_t* to) {
  if (dtype != DType::u8) return convert(values, DType::f32, to, dtype, count);
  cpu::vectorised<store_bytes>(values, count, to);
}

std::vector<double> channel_means(const Image& image) {
  const size_t channels = image.channels, count = pixel_count(image) * channels;
  std::vector<double> means(channels);
  with_type(image.dtype, [&](auto element) {
    using T = decltype(element);
    const auto* values = reinterpret_cast<const T*>(image.data);
    for (size_t c = 0; c < channels; ++c) {
      std::conditional_t<std::is_same_v<T, uint8_t>, uint64_t, double> sum = 0;
      for (size_t i = c; i < count; i += channels) sum += values[i];
      means[c] = static_cast<double>(sum) / static_cast<double>(pixel_count(image));
    }
  });
  return means;
}

}  // namespace batchfeed
