#pragma once

#include <algorithm>

namespace batchfeed::detection {

// A row of an (N, 4) float32 array. Coordinates are continuous: the width is x2 - x1.
struct Box {
  float x1, y1, x2, y2;

  bool has_area() const { return x2 > x1 && y2 > y1; }
  float area() const { return (x2 - x1) * (y2 - y1); }
};

// Intersection over union. One of the boxes must have an area.
inline float iou(const Box& a, const Box& b) {
  const float width = std::max(std::min(a.x2, b.x2) - std::max(a.x1, b.x1), 0.0F);
  const float height = std::max(std::min(a.y2, b.y2) - std::max(a.y1, b.y1), 0.0F);
  const float shared = width * height;
  return shared / (a.area() + b.area() - shared);
}

}  // namespace batchfeed::detection
