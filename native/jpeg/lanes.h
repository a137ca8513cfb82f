// The inner loops of entropy decoding. Each look-up waits for the one before it, so a loop takes
// turns between several lanes, which are places in the scan that do not depend on each other.
// These narrow lanes run on any CPU; `wide.h` has those for AVX-512.
#pragma once

#include "jpeg/machine.h"

namespace batchfeed::jpeg {

// Only finds where blocks start, and notes that in a log. Positions are in bits, and below 2^20.
struct SkipLane {
  static constexpr int kMost = 5;  // at once
  static constexpr int kRoundBits = Skip::kPerLoad * Skip::kMaxLength;

  static int position_of(uint64_t place) {
    return static_cast<int>(place % (1 << Skip::kStepShift));
  }
  int position() const { return position_of(place); }
  unsigned state() const { return static_cast<uint32_t>(place) >> Skip::kStepShift; }
  uint32_t logged() const { return place >> 32; }  // where the next block's start goes in the log

  uint64_t place = 0;  // those three, in one register
  int pause = 0;       // the last position at which a round may begin
};

// Stores coefficients in zigzag order, block after block, in zeroed memory.
struct ReadLane {
  static constexpr int kMost = 4;
  static constexpr int kRoundBits = Read::kPerLoad * Read::kMaxLength;
  static constexpr int kSpareBlocks = Read::kPerLoad + 2;

  int64_t position = 0, pause = 0;
  uint64_t state = 0;
  uintptr_t cursor = 0;  // a settled state's coefficient goes to cursor + 2 * state
  uintptr_t end = 0;     // of the wanted blocks; up to kSpareBlocks more are written
  uint64_t bits = 0;     // only `read_lanes` uses this
};

// Both advance the first `count` lanes until one needs attention, and return that one: it is past
// its pause, has reached its end, or is at a symbol that the tables leave out. It is never within
// a word.
int skip_lanes(const Machine<Skip>& machine, const uint8_t* data, SkipLane* lanes, int count,
               uint32_t* log);
int read_lanes(const Machine<Read>& machine, const uint8_t* data, ReadLane* lanes, int count);

}  // namespace batchfeed::jpeg
