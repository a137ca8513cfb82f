// The instruction set. Its definitions are the one schema: Python reads them from the module.
#pragma once

#include <string_view>

#include "render/canvas.h"

namespace batchfeed {

// One row's parameters for one instruction. Reading past their end is an error.
class Parameters {
 public:
  Parameters(const double* values, int count, const std::vector<Picture>& pictures)
      : values_(values), count_(count), pictures_(pictures) {}

  double number(int i) const;
  float real(int i) const { return static_cast<float>(number(i)); }
  int integer(int i) const;
  Rect rect(int i) const { return {integer(i), integer(i + 1), integer(i + 2), integer(i + 3)}; }
  uint64_t key(int i) const;            // from a number in [0, 1)
  const Picture& picture(int i) const;  // from its row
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
  const std::vector<Picture>& pictures_;
};

// What to subtract from a value so that storing it rounds it down, if it is stored as a byte.
template <bool kFloored>
float flooring(const Canvas& canvas) {
  return kFloored && canvas.shape().dtype == DType::u8 ? 0.499F : 0;
}

using Operation = void (*)(Canvas&, const Parameters&);

struct Definition {
  std::string_view name;
  std::string_view parameters;  // their names, with spaces between; a last "*name" takes the rest
  Operation operation;
};

// Each file of instructions lists its own.
using InstructionSet = std::vector<Definition>;
InstructionSet geometry_instructions(), warp_instructions(), tone_instructions(),
    colour_instructions(), patch_instructions();

const InstructionSet& all_instructions();

// Throws if there is no such instruction, or if it does not take `count` parameters.
Operation operation_named(std::string_view name, size_t count);

}  // namespace batchfeed
