// Greedy non-maximum suppression.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "detection/box.h"

namespace batchfeed::detection {

// The places of the first `most` boxes that no earlier kept box of their label overlaps by more
// than `threshold`. The boxes come best first.
std::vector<int64_t> suppress(const Box* boxes, const int64_t* labels, size_t count,
                              double threshold, size_t most);

}  // namespace batchfeed::detection
