// An object's polygons as the source gave them, with all that geometry has done to them since.
#pragma once

#include <cstdint>
#include <vector>

#include "geometry/outline.h"

namespace batchfeed {

// The pixels from `start` up to `stop` in one row.
struct Run {
  int32_t row, start, stop;
};

struct Polygon {
  const float* vertices;  // x and y; a vertex that is NaN ends a part
  size_t count;
  const double* matrix;  // row-major 3x3, from the vertices to the picture
  Outline window;        // convex, in the picture: what no crop has cut off
  bool pixelated;        // whether it stands for its pixels at the source's size

  // The parts that show, in the picture. Returns their share of the whole area.
  double visible(std::vector<Outline>& parts) const;

  // The pixels whose centres lie in any part, in reading order. As long as the matrix only
  // rearranges whole pixels, these are the ones that pycocotools gives at the source's size.
  void runs(std::vector<Run>& runs) const;
};

// Appends parts, each ended by NaN, that cover exactly these runs, which are in reading order.
void outline_runs(const Run* runs, size_t count, std::vector<float>& vertices);

}  // namespace batchfeed
