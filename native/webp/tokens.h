// Reads the coefficients of 4x4 blocks (RFC 6386, section 13), which is most of a decode's time.
//
// The decisions are close to random, so code that branches on them is mostly waiting. Instead the
// whole syntax is laid out as a graph, and one loop follows it with no branch until the block ends.
#pragma once

#include <memory>

#include "webp/bool_reader.h"

namespace batchfeed::webp {

class TokenGraph {
 public:
  enum Kind : uint8_t { kLumaWithoutMean, kMeans, kChroma, kLuma };

  // Reads the frame's changes to the chances.
  void build(BoolReader& header);

  // Fills in a block of zeros, and returns whether it has tokens. `context` is how many of its two
  // neighbours had.
  BATCHFEED_INLINE bool read(BoolReader& bits, Kind kind, int context, int16_t* block) const {
    const Edge* const edges = edges_.get();
    Edge edge = entries_[kind][context];
    bits.fill();
    do {
      const Edge* fork = edges + target_of(edge);
      edge = bits.choose(edge, fork[0], fork[1]);
      block[static_cast<uint8_t>(edge >> 32)] += static_cast<int16_t>(edge);
    } while (target_of(edge) > target_of(kEnd));
    return target_of(edge) == target_of(kEnd);
  }

 private:
  // An outcome of a decision. From its lowest byte on:
  //   0, 1  what to add to a coefficient
  //   2, 3  its target: where the next decision's two edges are
  //   4     that coefficient's place in the block
  //   6     the next decision's chance
  using Edge = uint64_t;
  static constexpr Edge kEmpty = 0, kEnd = 1 << 16;  // these end a block
  static uint32_t target_of(Edge edge) { return static_cast<uint32_t>(edge) >> 16; }

  class Builder;

  std::unique_ptr<Edge[]> edges_;
  Edge entries_[4][3];  // by kind and context
};

}  // namespace batchfeed::webp
