#include "detection/suppression.h"

#include <unordered_map>

namespace batchfeed::detection {

std::vector<int64_t> suppress(const Box* boxes, const int64_t* labels, size_t count,
                              double threshold, size_t most) {
  std::vector<int64_t> places;
  std::unordered_map<int64_t, std::vector<Box>> kept;
  for (size_t i = 0; i < count && places.size() < most; ++i) {
    const Box& box = boxes[i];
    if (box.has_area()) {
      std::vector<Box>& rivals = kept[labels[i]];
      const auto covers = [&](const Box& rival) { return iou(rival, box) > threshold; };
      if (std::any_of(rivals.begin(), rivals.end(), covers)) continue;
      rivals.push_back(box);
    }
    places.push_back(static_cast<int64_t>(i));
  }
  return places;
}

}  // namespace batchfeed::detection
