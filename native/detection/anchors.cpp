#include "detection/anchors.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/hash.h"

namespace batchfeed::detection {
namespace {

constexpr size_t kBlock = 64;
constexpr float kTie = std::numeric_limits<float>::epsilon();

// Consecutive anchors lie close together, so a box that misses their hull skips them all. They
// are stored by coordinate, which lets the compiler vectorise the loops.
struct Block {
  float x1[kBlock], y1[kBlock], x2[kBlock], y2[kBlock];
  Box hull;

  // Fills the lanes beyond `count` with the last anchor.
  Block(const Box* anchors, const uint32_t* places, size_t count) : hull(anchors[places[0]]) {
    for (size_t i = 0; i < kBlock; ++i) {
      const Box& a = anchors[places[std::min(i, count - 1)]];
      x1[i] = a.x1, y1[i] = a.y1, x2[i] = a.x2, y2[i] = a.y2;
      hull = {std::min(hull.x1, a.x1), std::min(hull.y1, a.y1), std::max(hull.x2, a.x2),
              std::max(hull.y2, a.y2)};
    }
  }

  bool touches(const Box& box) const {
    return box.x1 < hull.x2 && box.x2 > hull.x1 && box.y1 < hull.y2 && box.y2 > hull.y1;
  }

  // Raises each of `best` to its anchor's IoU with `box`, and returns the largest such IoU.
  float compare(const Box& box, float* best) const {
    float overlaps[kBlock];
    for (size_t i = 0; i < kBlock; ++i) {
      // (v + |v|) / 2 is max(v, 0) exactly, without the branch that would stop vectorisation.
      const float width = std::min(x2[i], box.x2) - std::max(x1[i], box.x1);
      const float height = std::min(y2[i], box.y2) - std::max(y1[i], box.y1);
      const float shared = (width + std::abs(width)) * (height + std::abs(height)) * 0.25F;
      overlaps[i] = shared / ((x2[i] - x1[i]) * (y2[i] - y1[i]) + box.area() - shared);
    }
    for (size_t i = 0; i < kBlock; ++i) best[i] = std::max(best[i], overlaps[i]);
    // Floats that are not negative order as their bits do, and an integer maximum vectorises.
    int32_t bits[kBlock];
    std::memcpy(bits, overlaps, sizeof bits);
    int32_t most = 0;
    for (const int32_t value : bits) most = std::max(most, value);
    float largest = 0;
    std::memcpy(&largest, &most, sizeof largest);
    return largest;
  }
};

// A box, and the blocks that may hold its best anchors.
struct Candidate {
  Box box;
  int64_t row;
  float best = 0;
  std::vector<size_t> blocks;

  bool ties(float overlap) const { return overlap > 0 && overlap + kTie > best; }

  void note(size_t block, float overlap) {
    if (overlap > best + 2 * kTie) blocks.clear();
    best = std::max(best, overlap);
    if (ties(overlap)) blocks.push_back(block);
  }
};

std::vector<uint32_t> anchors_inside(const Box* anchors, size_t count, const Truth& truth) {
  std::vector<uint32_t> places(count);
  size_t found = 0;
  for (size_t i = 0; i < count; ++i) {
    const Box& a = anchors[i];
    places[found] = static_cast<uint32_t>(i);
    found += a.x1 >= 0 && a.y1 >= 0 && a.x2 < truth.width && a.y2 < truth.height;
  }
  places.resize(found);
  return places;
}

int64_t best_box(const Box& anchor, const std::vector<Candidate>& candidates) {
  int64_t row = -1;
  float best = -1;
  for (const Candidate& candidate : candidates) {
    const float overlap = iou(anchor, candidate.box);
    if (overlap > best) best = overlap, row = candidate.row;
  }
  return row;
}

// At most `most` of `items`, each subset being equally likely.
std::vector<uint32_t> sample(std::vector<uint32_t> items, size_t most, uint64_t key) {
  if (items.size() <= most) return items;
  for (size_t i = 0; i < most; ++i) {
    std::swap(items[i], items[i + fold(key, i) % (items.size() - i)]);
  }
  items.resize(most);
  return items;
}

}  // namespace

void choose_anchors(const Box* anchors, size_t count, const Truth& truth, const AnchorRules& rules,
                    std::vector<ChosenAnchor>& chosen) {
  std::vector<Candidate> candidates;
  for (size_t row = 0; row < truth.count; ++row) {
    const Box& box = truth.boxes[row];
    if (box.has_area()) candidates.push_back({box, static_cast<int64_t>(row), 0, {}});
  }
  std::vector<uint32_t> inside = anchors_inside(anchors, count, truth);
  std::vector<float> best(inside.size() + kBlock);
  for (size_t first = 0; first < inside.size(); first += kBlock) {
    const Block block(anchors, &inside[first], std::min(kBlock, inside.size() - first));
    for (Candidate& candidate : candidates) {
      if (block.touches(candidate.box)) {
        candidate.note(first, block.compare(candidate.box, &best[first]));
      }
    }
  }

  for (const Candidate& candidate : candidates) {
    for (const size_t first : candidate.blocks) {
      for (size_t i = first; i < std::min(first + kBlock, inside.size()); ++i) {
        const bool may_win = rules.keep_best || best[i] >= rules.negative_iou;
        if (may_win && candidate.ties(iou(anchors[inside[i]], candidate.box))) best[i] = 1;
      }
    }
  }

  // The negatives are most of the anchors, and take the place of the list of all.
  std::vector<uint32_t> positives;
  size_t negatives = 0;
  for (size_t i = 0; i < inside.size(); ++i) {
    if (best[i] < rules.negative_iou) {
      inside[negatives++] = inside[i];
    } else if (best[i] >= rules.positive_iou) {
      positives.push_back(inside[i]);
    }
  }
  inside.resize(negatives);
  positives = sample(std::move(positives), rules.most_positives, fold(truth.key, 0));
  for (const uint32_t anchor : positives) {
    chosen.push_back({anchor, best_box(anchors[anchor], candidates)});
  }
  const size_t room = rules.samples - positives.size();
  for (const uint32_t anchor : sample(std::move(inside), room, fold(truth.key, 1))) {
    chosen.push_back({anchor, -1});
  }
}

}  // namespace batchfeed::detection
