// Pairing detections with true objects by COCO's rules.
#pragma once

#include <cstddef>
#include <cstdint>

namespace batchfeed::detection {

enum class Outcome : uint8_t { unmatched, hit, ignored };

// Detection i is compared with the true objects from `firsts[i]` on. How much it resembles each is
// in `overlaps`, from `offsets[i]` to `offsets[i + 1]`.
struct Candidates {
  const double* overlaps;
  const int64_t* offsets;
  const int64_t* firsts;
  size_t detections;
};

// In turn, each detection takes the free object that it overlaps most, and by `threshold` at least.
// An `ignored` object is taken only for want of another, and a `crowd` stays free.
void match(const Candidates& candidates, const bool* ignored, const bool* crowd, size_t objects,
           double threshold, Outcome* outcomes);

}  // namespace batchfeed::detection
