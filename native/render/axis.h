// Where each pixel along one side of a canvas comes from.
#pragma once

#include <optional>
#include <vector>

#include "base/border.h"
#include "kernels/taps.h"

namespace batchfeed {

// Crops, flips, padding and nearest-neighbour resizes only rearrange `index`, so any chain of
// them costs nothing per pixel.
struct Axis {
  // Source pixels; or, once the canvas is filtered, pixels of `stretch`. Negative means fill.
  std::vector<int> index;
  Stretch stretch;

  int size() const { return static_cast<int>(index.size()); }
  void reset(int size);
  void flip();
  void crop(int start, int size, Border border);
  void resize_nearest(int size, Convention convention);

  // Whether the pixels are neighbours in the source, in either direction.
  bool is_run() const;
  // Where the first of `count` source pixels lies, if the axis only shifts them and fills the rest.
  std::optional<int> shift(int count) const;
  bool has_fill() const;
  bool is_all_fill() const;

  // Makes this run the stretch, and the axis that stretch's `size` pixels.
  void stretch_to(int size);

 private:
  std::vector<int> spare_;
};

}  // namespace batchfeed
