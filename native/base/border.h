// What lies beyond the edge of an image.
#pragma once

#include <algorithm>
#include <cstdint>

namespace batchfeed {

enum class Border : uint8_t { constant, edge, reflect, symmetric };
constexpr const char* kBorderNames[] = {"constant", "edge", "reflect", "symmetric"};

// The pixel of [0, size) that shows at `position`, or -1 for the constant.
inline int border_index(int position, int size, Border border) {
  if (position >= 0 && position < size) return position;
  if (border == Border::constant) return -1;
  if (border == Border::edge || size <= 1) return std::clamp(position, 0, size - 1);
  const int repeated = border == Border::symmetric ? 1 : 0;  // whether the edge shows twice
  const int64_t period = int64_t{2} * (size - 1 + repeated);
  const int64_t phase = (position % period + period) % period;
  return static_cast<int>(phase < size ? phase : period - repeated - phase);
}

}  // namespace batchfeed
