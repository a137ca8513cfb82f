// A list of instructions, and the interpreter that runs it for one row.
#pragma once

#include <vector>

#include "render/instructions.h"

namespace batchfeed {

struct Instruction {
  Operation operation;
  const double* parameters;  // `count` for each row, `stride` apart; a stride of 0 shares them
  int count;
  size_t stride;
  const bool* active;  // the rows that it applies to, or null for all
};

// One row's place in the batch: `frames` slots, one after another.
struct Destination {
  Slot slot;
  int frames;
};

struct Program {
  std::vector<Instruction> instructions;
  double padding = 0;  // for the part of a destination that the picture does not cover
  bool allow_reduction = true;
  DecodeCaches caches;

  // Renders one of the pictures. Returns the nanoseconds spent decoding.
  int64_t run(const std::vector<Picture>& pictures, size_t row,
              const Destination& destination) const;
};

}  // namespace batchfeed
