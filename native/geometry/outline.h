// A box's outline through a chain of moves. Keeping the polygon, and not only its upright hull,
// keeps the box tight when an image is turned twice, or turned and then cropped.
#pragma once

#include <algorithm>
#include <vector>

namespace batchfeed {

struct Point {
  double x, y;
};

using Outline = std::vector<Point>;

// Positive if the outline runs clockwise in an image.
double signed_area(const Outline& outline);

// Keeps the part where `depth`, a linear function, is not negative. False if that is all of it.
template <class Depth>
bool clip(Outline& outline, Depth depth) {
  if (std::all_of(outline.begin(), outline.end(), [&](Point p) { return depth(p) >= 0; })) {
    return false;
  }
  thread_local Outline kept;  // so that its memory serves again
  kept.clear();
  for (size_t i = 0; i < outline.size(); ++i) {
    const Point a = outline[i], b = outline[i + 1 < outline.size() ? i + 1 : 0];
    const double from = depth(a), to = depth(b);
    if (from >= 0) kept.push_back(a);
    if (from * to < 0) {
      const double t = from / (from - to);
      kept.push_back({a.x + (b.x - a.x) * t, a.y + (b.y - a.y) * t});
    }
  }
  outline.swap(kept);
  return true;
}

// Maps a convex outline by a row-major 3x3 matrix and clips it to 0..width and 0..height.
// Returns the share of its area that the clipping left. One that lies outside becomes empty.
double move_outline(Outline& outline, const double* matrix, double height, double width);

}  // namespace batchfeed
