#include "geometry/outline.h"

#include <algorithm>
#include <cmath>

namespace batchfeed {
namespace {

double area_of(const Outline& outline) {
  double twice = 0;
  for (size_t i = 0; i < outline.size(); ++i) {
    const Point &a = outline[i], &b = outline[(i + 1) % outline.size()];
    twice += a.x * b.y - a.y * b.x;
  }
  return std::fabs(twice) / 2;
}

// Keeps the part where `depth`, a linear function, is not negative.
template <class Depth>
void clip(Outline& outline, Depth depth) {
  if (std::all_of(outline.begin(), outline.end(), [&](Point p) { return depth(p) >= 0; })) return;
  Outline kept;
  for (size_t i = 0; i < outline.size(); ++i) {
    const Point a = outline[i], b = outline[(i + 1) % outline.size()];
    const double from = depth(a), to = depth(b);
    if (from >= 0) kept.push_back(a);
    if (from * to < 0) {
      const double t = from / (from - to);
      kept.push_back({a.x + (b.x - a.x) * t, a.y + (b.y - a.y) * t});
    }
  }
  outline.swap(kept);
}

}  // namespace

// Clipping comes before the division, so nothing beyond a perspective's horizon is ever projected.
double move_outline(Outline& outline, const double* matrix, double height, double width) {
  const auto row = [matrix](int i, Point p) {
    return matrix[3 * i] * p.x + matrix[3 * i + 1] * p.y + matrix[3 * i + 2];
  };
  const double before = area_of(outline);
  clip(outline, [&](Point p) { return row(0, p); });
  clip(outline, [&](Point p) { return row(1, p); });
  clip(outline, [&](Point p) { return width * row(2, p) - row(0, p); });
  clip(outline, [&](Point p) { return height * row(2, p) - row(1, p); });
  const double share = before > 0 ? area_of(outline) / before : outline.empty() ? 0 : 1;
  for (Point& p : outline) {
    p = {std::clamp(row(0, p) / row(2, p), 0.0, width),
         std::clamp(row(1, p) / row(2, p), 0.0, height)};
  }
  return share;
}

}  // namespace batchfeed
