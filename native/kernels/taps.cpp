#include "kernels/taps.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/border.h"
#include "cpu/cpu.h"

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

  // Calls `work` with the function from a distance, which is not negative, to its weight.
  template <class Work>
  void with_shape(Work work) const {
    const Kernel own = *this;
    switch (filter_.interpolation) {
      case Interpolation::bicubic:
        return work([=](double x) { return cubic(x * own.inverse_, own.sharpness_); });
      case Interpolation::gaussian:
        return work(
            [sigma = filter_.sigma](double x) { return std::exp(-x * x / (2 * sigma * sigma)); });
      case Interpolation::area:
        return work(
            [=](double x) { return std::clamp(own.radius - x, 0.0, std::min(own.step, 1.0)); });
      default: return work([=](double x) { return std::max(1 - x * own.inverse_, 0.0); });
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
      : kernel(filter, grid.step / reduction), direction_(stretch.mirrored ? -1 : 1) {
    const int stop = stretch.begin + stretch.span;
    const int low = stretch.begin / reduction, high = (stop + reduction - 1) / reduction;
    const int skipped =
        stretch.mirrored ? high * reduction - stop : stretch.begin - low * reduction;
    size_ = high - low;
    zero_ = stretch.mirrored ? high - 1 : low;
    origin_ = (skipped + grid.first + 0.5) / reduction - 0.5;
  }

  // Where a stretched pixel's centre lies, in pixel indices.
  double centre(int position) const { return origin_ + position * kernel.step; }
  int first_tap(double centre) const { return floor_of(centre - kernel.radius) + 1; }
  int last_tap(double centre) const { return -floor_of(-centre - kernel.radius) - 1; }

  // The source pixel that a tap reads, or -1 for none.
  int source(int tap, Border beyond) const {
    tap = border_index(tap, size_, beyond);
    return tap < 0 ? -1 : inner_source(tap);
  }
  int nearest_source(int tap) const {
    return inner_source(tap < 0 ? 0 : tap < size_ ? tap : size_ - 1);
  }
  int tap_of(int source) const { return direction_ * (source - zero_); }
  bool holds(int first, int last) const { return first >= 0 && last < size_; }

  Kernel kernel;

 private:
  int inner_source(int tap) const { return zero_ + direction_ * tap; }

  int direction_, size_, zero_;  // tap 0 reads the source pixel `zero_`
  double origin_;
};

// Sets `start`, `count`, `first` and `extent`.
void place(Taps* taps, const Line line, const int* positions) {
  const int size = taps->size;
  taps->start.resize(size);
  int32_t* const start = taps->start.data();
  int count = 1, first = INT_MAX, end = 0;
  for (int i = 0; i < size; ++i) {
    const double centre = line.centre(positions[i]);
    const int a = line.nearest_source(line.first_tap(centre));
    const int b = line.nearest_source(line.last_tap(centre));
    const int unused = positions[i] >> 31;  // all bits or none, which keeps branches out
    const int low = std::min(a, b) | (unused & INT_MAX), high = std::max(a, b) & ~unused;
    start[i] = low;
    count = std::max(count, high - low + 1);
    first = std::min(first, low);
    end = std::max(end, high + 1);
  }
  for (int i = 0; i < size; ++i) start[i] = std::min(start[i], end - count) - first;
  taps->count = count;
  taps->first = first;
  taps->extent = end - first;
}

// The weights of one pixel, whose taps may lie beyond the run.
template <class Shape>
void weigh_pixel(const Line& line, double centre, Shape shape, int leftmost, int count,
                 float* weights) {
  std::fill_n(weights, count, 0.0F);
  double total = 0;
  for (int tap = line.first_tap(centre), last = line.last_tap(centre); tap <= last; ++tap) {
    const int source = line.source(tap, line.kernel.beyond);
    if (source < 0) continue;
    const double value = shape(std::fabs(tap - centre));
    weights[source - leftmost] += static_cast<float>(value);
    total += value;
  }
  const double scale = 1 / total;
  for (int k = 0; k < count; ++k) weights[k] = static_cast<float>(weights[k] * scale);
}

// The same for all pixels. Those whose taps lie within the run go side by side, in vectors.
template <class Shape>
void weigh(Taps* taps, const Line line, const int* positions, Shape shape) {
  constexpr int kGroup = 64, kMostTaps = 16;
  const int count = taps->count, first = taps->first;
  const bool mirrored = taps->mirrored, is_short = count <= kMostTaps;
  for (int done = 0; done < taps->size; done += kGroup, positions += kGroup) {
    const int size = std::min(kGroup, taps->size - done);
    const int32_t* const start = &taps->start[done];
    double centres[kGroup], totals[kGroup] = {};
    int firsts[kGroup], lasts[kGroup];
    float values[kMostTaps][kGroup];
    for (int i = 0; i < size; ++i) {
      centres[i] = line.centre(positions[i]);
      firsts[i] = line.first_tap(centres[i]);
      lasts[i] = line.last_tap(centres[i]);
    }
    for (int n = 0; is_short && n < count; ++n) {
      const int k = mirrored ? count - 1 - n : n;
      for (int i = 0; i < size; ++i) {
        const int tap = line.tap_of(first + start[i] + k);
        const double anywhere = shape(std::fabs(tap - centres[i]));
        const double value = ((tap >= firsts[i]) & (tap <= lasts[i])) ? anywhere : 0.0;
        values[k][i] = static_cast<float>(value);
        totals[i] += value;
      }
    }
    for (int i = 0; i < size; ++i) totals[i] = 1 / totals[i];
    float* const weights = &taps->weight[static_cast<size_t>(done) * count];
    for (int k = 0; is_short && k < count; ++k) {
      for (int i = 0; i < size; ++i)
        weights[i * count + k] = static_cast<float>(values[k][i] * totals[i]);
    }
    for (ptrdiff_t i = 0; i < size; ++i) {
      if (positions[i] < 0) {
        std::fill_n(weights + i * count, count, 0.0F);
      } else if (!is_short || !line.holds(firsts[i], lasts[i])) {
        weigh_pixel(line, centres[i], shape, first + start[i], count, weights + i * count);
      }
    }
  }
}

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
  cpu::vectorised<place>(this, line, positions.data());
  weight.resize(static_cast<size_t>(size) * count);
  line.kernel.with_shape([&](auto shape) {
    cpu::vectorised<weigh<decltype(shape)>>(this, line, positions.data(), shape);
  });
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
