#include "render/colour.h"

#include "base/errors.h"

namespace batchfeed {
namespace {

template <class T>
T grey_of(const T* rgb) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return luma(rgb);
  } else {
    return saturate<T>(0.299 * static_cast<double>(rgb[0]) + 0.587 * static_cast<double>(rgb[1]) +
                       0.114 * static_cast<double>(rgb[2]));
  }
}

}  // namespace

void grayscale(Canvas& canvas, const Parameters& parameters) {
  const int channels = parameters.integer(0);
  require(channels == 1 || channels == 3, "grey has 1 or 3 channels");
  const Image from = canvas.pixels();
  const Image to = canvas.replace({from.height, from.width, channels, from.dtype});
  with_type(from.dtype, [&](auto element) {
    using T = decltype(element);
    const auto* pixel = reinterpret_cast<const T*>(from.data);
    auto* result = reinterpret_cast<T*>(to.data);
    const size_t count = static_cast<size_t>(from.height) * from.width, step = from.channels;
    for (size_t i = 0; i < count; ++i, pixel += step) {
      const T grey = step < 3 ? *pixel : grey_of(pixel);
      for (int c = 0; c < channels; ++c) *result++ = grey;
    }
  });
}

}  // namespace batchfeed
