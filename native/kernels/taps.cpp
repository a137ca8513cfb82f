#include "kernels/taps.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/border.h"

namespace batchfeed {
namespace {

// Keys' cubic. Pillow and TensorFlow 2 have a = -0.5; OpenCV, TensorFlow 1 and PyTorch without
// antialiasing have -0.75.
double cubic(double x, double a) {
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// A filter at one scale. Distances are in source pixels.
class Kernel {
 public:
  Kernel(Filter filter, double step) : step(step), filter_(filter) {
    const bool area = filter.interpolation == Interpolation::area;
    width = filter.antialias || area ? std::max(step, 1.0) : 1.0;
    inverse_ = 1 / width;
    radius = filter.interpolation == Interpolation::bicubic ? 2 * width : width;
    if (area) radius = (step + 1) / 2;
    const bool plain = !filter.antialias && filter.convention != Convention::tf2;
    sharpness_ = plain ? -0.75 : -0.5;
    beyond = plain && !area ? Border::edge : Border::constant;
    if (filter.interpolation == Interpolation::gaussian) {
      radius = filter.reach + 0.5;
      beyond = Border::reflect;
    }
  }

  double operator()(double distance) const {
    distance = std::fabs(distance);
    switch (filter_.interpolation) {
      case Interpolation::bicubic: return cubic(distance * inverse_, sharpness_);
      case Interpolation::gaussian:
        return std::exp(-distance * distance / (2 * filter_.sigma * filter_.sigma));
      case Interpolation::area: return std::clamp(radius - distance, 0.0, std::min(step, 1.0));
      default: return std::max(1 - distance * inverse_, 0.0);
    }
  }

  double step, width, radius;
  Border beyond;  // where taps beyond the run fall; with `constant` they are left out

 private:
  Filter filter_;
  double inverse_, sharpness_;
};

int floor_of(double x) { return static_cast<int>(x) - (x < static_cast<int>(x) ? 1 : 0); }

// A stretch in the coordinates of the reduced source, counted from the end it is read from.
class Line {
 public:
  Line(const Stretch& stretch, const Grid& grid, Filter filter, int reduction)
      : kernel(filter, grid.step / reduction),
        mirrored_(stretch.mirrored),
        low_(stretch.begin / reduction),
        size_((stretch.begin + stretch.span + reduction - 1) / reduction - low_) {
    const int skipped = mirrored_ ? (low_ + size_) * reduction - (stretch.begin + stretch.span)
                                  : stretch.begin - low_ * reduction;
    origin_ = (skipped + grid.first + 0.5) / reduction - 0.5;
  }

  // Where a stretched pixel's centre lies, in pixel indices.
  double centre(int position) const { return origin_ + position * kernel.step; }
  int first_tap(double centre) const { return floor_of(centre - kernel.radius) + 1; }
  int last_tap(double centre) const { return -floor_of(-centre - kernel.radius) - 1; }

  // The source pixel that a tap reads, or -1 for none.
  int source(int tap, Border beyond) const {
    tap = border_index(tap, size_, beyond);
    return tap < 0 ? -1 : low_ + (mirrored_ ? size_ - 1 - tap : tap);
  }

  Kernel kernel;

 private:
  bool mirrored_;
  int low_, size_;
  double origin_;
};

}  // namespace

Grid::Grid(int span, int length, Convention convention)
    : first(0), step(static_cast<double>(span) / length) {
  if (convention == Convention::align_corners && length > 1) step = (span - 1.0) / (length - 1);
  if (convention == Convention::centres || convention == Convention::tf2) first = (step - 1) / 2;
}

void Taps::build(const Stretch& stretch, const std::vector<int>& positions, Filter filter,
                 int reduction) {
  const bool area = filter.interpolation == Interpolation::area;
  const Grid grid(stretch.span, stretch.length, area ? Convention::centres : filter.convention);
  const Line line(stretch, grid, filter, reduction);
  mirrored = stretch.mirrored;
  size = static_cast<int>(positions.size());
  start.assign(size, INT_MAX);
  count = 1;
  first = INT_MAX;
  int end = 0;
  for (int i = 0; i < size; ++i) {
    if (positions[i] < 0) continue;
    const double centre = line.centre(positions[i]);
    const int a = line.source(line.first_tap(centre), Border::edge);
    const int b = line.source(line.last_tap(centre), Border::edge);
    start[i] = std::min(a, b);
    count = std::max(count, std::abs(a - b) + 1);
    first = std::min(first, start[i]);
    end = std::max(end, std::max(a, b) + 1);
  }
  extent = end - first;

  weight.assign(static_cast<size_t>(size) * count, 0.0F);
  for (int i = 0; i < size; ++i) {
    const int leftmost = std::min(start[i], end - count);
    start[i] = leftmost - first;
    if (positions[i] < 0) continue;
    float* weights = &weight[static_cast<size_t>(i) * count];
    const double centre = line.centre(positions[i]);
    double total = 0;
    for (int tap = line.first_tap(centre), last = line.last_tap(centre); tap <= last; ++tap) {
      const int source = line.source(tap, line.kernel.beyond);
      if (source < 0) continue;
      const double value = line.kernel(tap - centre);
      weights[source - leftmost] += static_cast<float>(value);
      total += value;
    }
    const double scale = 1 / total;
    for (int k = 0; k < count; ++k) weights[k] = static_cast<float>(weights[k] * scale);
  }
  // No weight reaches 2 / width, so a wider filter can afford more fractional bits.
  bits = std::min(14 + std::ilogb(line.kernel.width), 22);
}

void Taps::quantise() {
  fixed.resize(weight.size());
  const double one = 1 << bits;
  for (size_t pixel = 0; pixel < weight.size(); pixel += count) {
    // Rounding the running sum makes the weights add up exactly, so flat areas stay flat. It
    // runs in reading order, so a mirrored run gets the mirrored weights.
    double sum = 0;
    int dealt = 0;
    for (int k = 0; k < count; ++k) {
      const size_t tap = pixel + (mirrored ? count - 1 - k : k);
      sum += weight[tap];
      const int due = floor_of(sum * one + 0.5);
      fixed[tap] = static_cast<int16_t>(due - dealt);
      dealt = due;
    }
  }
}

}  // namespace batchfeed
