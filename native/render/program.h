// A list of instructions, and the interpreter that runs it for one row.
#pragma once

#include <optional>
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
  std::optional<Normalization> normalization;
  double padding = 0;  // for the part of a destination that the picture does not cover
  bool allow_reduction = true;

  // Renders `picture` with the parameters of `row`. Returns the nanoseconds spent decoding.
  int64_t run(size_t row, const Picture& picture, const Destination& destination) const;
};

}  // namespace batchfeed
