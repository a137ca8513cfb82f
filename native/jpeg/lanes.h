// The inner loops of entropy decoding. Each look-up waits for the one before it, so a loop takes
// turns between several lanes, which are places in the scan that do not depend on each other.
#pragma once

#include "jpeg/machine.h"

namespace batchfeed::jpeg {

#ifndef LANES
#define LANES 4
#endif
constexpr int kLanes = LANES;

// Only finds where blocks start.
struct SkipLane {
  uint32_t position = 0, limit = 0;  // in bits
  uint32_t state = 0;
  uint32_t logged = 0;  // where in the log the next block's position goes
};

// Stores coefficients in zigzag order, block after block, in zeroed memory.
struct ReadLane {
  uint32_t position = 0, limit = 0;
  uint32_t state = 0;
  uintptr_t cursor = 0;  // a settled state's coefficient goes to cursor + 2 * state
  uintptr_t end = 0;     // of the wanted blocks; up to kSpareBlocks more are written

  static constexpr int kSpareBlocks = kMovesPerLoad + 2;
};

// Both advance the first `count` lanes until one needs attention, and return that one: it is within
// kRoundBits of its limit, has reached its end, or is at a symbol that the tables leave out.
int skip_lanes(const Machine<Skip>& machine, const uint8_t* data, SkipLane* lanes, int count,
               uint32_t* log);
int read_lanes(const Machine<Read>& machine, const uint8_t* data, ReadLane* lanes, int count);

}  // namespace batchfeed::jpeg
