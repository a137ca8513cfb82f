#include "render/axis.h"

#include <algorithm>
#include <numeric>

namespace batchfeed {

int border_index(int position, int size, Border border) {
  if (position >= 0 && position < size) return position;
  if (border == Border::constant) return -1;
  if (border == Border::edge || size == 1) return std::clamp(position, 0, size - 1);
  const int repeated = border == Border::symmetric ? 1 : 0;  // whether the edge shows twice
  const int64_t period = int64_t{2} * (size - 1 + repeated);
  const int64_t phase = (position % period + period) % period;
  return static_cast<int>(phase < size ? phase : period - repeated - phase);
}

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

// Each new pixel takes the old one under its centre.
void Axis::resize_nearest(int size) {
  spare_.resize(size);
  for (size_t i = 0; i < spare_.size(); ++i) {
    spare_[i] = index[(2 * i + 1) * index.size() / (2 * spare_.size())];
  }
  index.swap(spare_);
}

bool Axis::is_run() const {
  const int step = index.back() < index.front() ? -1 : 1;
  int breaks = 0;
  for (size_t i = 1; i < index.size(); ++i) breaks |= index[i] - index[i - 1] - step;
  return breaks == 0 && index.front() >= 0 && index.back() >= 0;
}

bool Axis::has_fill() const { return *std::min_element(index.begin(), index.end()) < 0; }

bool Axis::is_all_fill() const { return *std::max_element(index.begin(), index.end()) < 0; }

void Axis::stretch_to(int size) {
  stretch = {std::min(index.front(), index.back()), this->size(), index.back() < index.front(),
             size};
  reset(size);
}

}  // namespace batchfeed
