// A box's outline through a chain of moves. Keeping the polygon, and not only its upright hull,
// keeps the box tight when an image is turned twice, or turned and then cropped.
#pragma once

#include <vector>

namespace batchfeed {

struct Point {
  double x, y;
};

using Outline = std::vector<Point>;

// Maps a convex outline by a row-major 3x3 matrix and clips it to 0..width and 0..height.
// Returns the share of its area that the clipping left. One that lies outside becomes empty.
double move_outline(Outline& outline, const double* matrix, double height, double width);

}  // namespace batchfeed
