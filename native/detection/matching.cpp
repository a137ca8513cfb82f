#include "detection/matching.h"

#include <vector>

namespace batchfeed::detection {

void match(const Candidates& candidates, const bool* ignored, const bool* crowd, size_t objects,
           double threshold, Outcome* outcomes) {
  std::vector<uint8_t> taken(objects);
  for (size_t i = 0; i < candidates.detections; ++i) {
    int64_t best = -1, object = candidates.firsts[i];
    double most = 0;
    for (int64_t at = candidates.offsets[i]; at < candidates.offsets[i + 1]; ++at, ++object) {
      const double overlap = candidates.overlaps[at];
      if (!(overlap >= threshold) || taken[object]) continue;
      // Of equals the last wins, as in pycocotools.
      if (best < 0 || (ignored[object] == ignored[best] ? overlap >= most : ignored[best])) {
        best = object;
        most = overlap;
      }
    }
    if (best >= 0) taken[best] = !crowd[best];
    outcomes[i] = best < 0 ? Outcome::unmatched : ignored[best] ? Outcome::ignored : Outcome::hit;
  }
}

}  // namespace batchfeed::detection
