// The instruction set. batchfeed/core/instructions.py documents each one's parameters.
#pragma once

#include <string_view>

#include "render/canvas.h"

namespace batchfeed {

// One row's parameters for one instruction. Reading past their end is an error.
class Parameters {
 public:
  Parameters(const double* values, int count) : values_(values), count_(count) {}

  double number(int i) const;
  int integer(int i) const;
  bool flag(int i) const { return number(i) != 0; }

  template <class Enum>
  Enum choice(int i, Enum last) const {
    return static_cast<Enum>(bounded(i, 0, static_cast<int>(last)));
  }

  // The values from i on.
  const double* rest(int i) const { return values_ + i; }
  int rest_count(int i) const { return count_ - i; }

 private:
  int bounded(int i, int low, int high) const;

  const double* values_;
  int count_;
};

using Operation = void (*)(Canvas&, const Parameters&);

// Throws if there is no such instruction.
Operation operation_named(std::string_view name);

}  // namespace batchfeed
