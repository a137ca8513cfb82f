#include "geometry/outline.h"

#include <algorithm>
#include <cmath>

namespace batchfeed {

double signed_area(const Outline& outline) {
  double twice = 0;
  for (size_t i = 0; i < outline.size(); ++i) {
    const Point &a = outline[i], &b = outline[i + 1 < outline.size() ? i + 1 : 0];
    twice += a.x * b.y - a.y * b.x;
  }
  return twice / 2;
}

// Clipping comes before the division, so nothing beyond a perspective's horizon is ever projected.
double move_outline(Outline& outline, const double* matrix, double height, double width) {
  const auto row = [matrix](int i, Point p) {
    return matrix[3 * i] * p.x + matrix[3 * i + 1] * p.y + matrix[3 * i + 2];
  };
  const double before = std::fabs(signed_area(outline));
  clip(outline, [&](Point p) { return row(0, p); });
  clip(outline, [&](Point p) { return row(1, p); });
  clip(outline, [&](Point p) { return width * row(2, p) - row(0, p); });
  clip(outline, [&](Point p) { return height * row(2, p) - row(1, p); });
  const double share = before > 0        ? std::fabs(signed_area(outline)) / before
                       : outline.empty() ? 0
                                         : 1;
  for (Point& p : outline) {
    p = {std::clamp(row(0, p) / row(2, p), 0.0, width),
         std::clamp(row(1, p) / row(2, p), 0.0, height)};
  }
  return share;
}

}  // namespace batchfeed
