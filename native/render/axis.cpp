#include "render/axis.h"

#include <algorithm>
#include <numeric>

namespace batchfeed {

void Axis::reset(int size) {
  index.resize(size);
  std::iota(index.begin(), index.end(), 0);
}

void Axis::flip() { std::reverse(index.begin(), index.end()); }

void Axis::crop(int start, int size, Border border) {
  spare_.resize(size);
  for (int i = 0; i < size; ++i) {
    const int from = border_index(start + i, this->size(), border);
    spare_[i] = from < 0 ? -1 : index[from];
  }
  index.swap(spare_);
}

void Axis::resize_nearest(int size, Convention convention) {
  spare_.resize(size);
  const bool centred = convention == Convention::centres || convention == Convention::tf2;
  const auto step = static_cast<float>(Grid(this->size(), size, convention).step);
  const float rounding = convention == Convention::align_corners ? 0.5F : 0.0F;
  for (size_t i = 0; i < spare_.size(); ++i) {
    // The pixel under the centre, in exact arithmetic; or TensorFlow 1's choice, in its float32.
    const size_t from = centred ? (2 * i + 1) * index.size() / (2 * spare_.size())
                                : static_cast<size_t>(static_cast<float>(i) * step + rounding);
    spare_[i] = index[std::min(from, index.size() - 1)];
  }
  index.swap(spare_);
}

bool Axis::is_run() const {
  const int step = index.back() < index.front() ? -1 : 1;
  int breaks = 0;
  for (size_t i = 1; i < index.size(); ++i) breaks |= index[i] - index[i - 1] - step;
  return breaks == 0 && index.front() >= 0 && index.back() >= 0;
}

std::optional<int> Axis::shift(int count) const {
  const auto shown = std::find_if(index.begin(), index.end(), [](int from) { return from >= 0; });
  const int start =
      shown == index.end() ? size() : static_cast<int>(shown - index.begin()) - *shown;
  int breaks = 0;
  for (int i = 0; i < size(); ++i) {
    breaks |= index[i] ^ (i >= start && i - start < count ? i - start : -1);
  }
  return breaks == 0 ? std::optional(start) : std::nullopt;
}

bool Axis::has_fill() const { return *std::min_element(index.begin(), index.end()) < 0; }

bool Axis::is_all_fill() const { return *std::max_element(index.begin(), index.end()) < 0; }

void Axis::stretch_to(int size) {
  stretch = {std::min(index.front(), index.back()), this->size(), index.back() < index.front(),
             size};
  reset(size);
}

}  // namespace batchfeed
