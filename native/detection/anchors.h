// Which anchors a region proposal network is trained on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "detection/box.h"

namespace batchfeed::detection {

struct AnchorRules {
  float positive_iou;
  float negative_iou;
  bool keep_best;  // a box's best anchors are positive even below negative_iou
  size_t samples;
  size_t most_positives;
};

struct Truth {
  const Box* boxes;
  size_t count;
  float height, width;
  uint64_t key;  // decides the random choice
};

struct ChosenAnchor {
  int64_t anchor;
  int64_t box;  // the one it overlaps most, or -1 for a negative
};

// Appends the sampled anchors to `chosen`. Anchors that cross the image's edge take no part, so
// the choice is the same however far the grid of anchors reaches beyond the image.
void choose_anchors(const Box* anchors, size_t count, const Truth& truth, const AnchorRules& rules,
                    std::vector<ChosenAnchor>& chosen);

}  // namespace batchfeed::detection
