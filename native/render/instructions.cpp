#include "render/instructions.h"

#include "base/errors.h"

namespace batchfeed {

double Parameters::number(int i) const {
  require(i < count_, "an instruction lacks a parameter");
  return values_[i];
}

int Parameters::bounded(int i, int low, int high) const {
  const double value = number(i);
  require(value >= low && value <= high, "an instruction's parameter is out of range");
  return static_cast<int>(value);
}

int Parameters::integer(int i) const {
  constexpr int kLimit = 1 << 29;  // so that sums of two sizes cannot overflow
  return bounded(i, -kLimit, kLimit);
}

uint64_t Parameters::key(int i) const {
  require(number(i) >= 0 && number(i) < 1, "a key is out of range");
  return static_cast<uint64_t>(number(i) * 0x1p53);
}

const Picture& Parameters::picture(int i) const {
  return pictures_[bounded(i, 0, static_cast<int>(pictures_.size()) - 1)];
}

InstructionSet geometry_instructions() {
  using P = const Parameters&;
  return {
      {"crop",
       [](Canvas& canvas, P p) {
         canvas.crop(p.rect(0), p.choice(4, Border::symmetric), p.rest(5), p.rest_count(5));
       }},
      {"flip", [](Canvas& canvas, P p) { canvas.flip(p.flag(0), p.flag(1)); }},
      {"transpose", [](Canvas& canvas, P) { canvas.transpose(); }},
      {"resize",
       [](Canvas& canvas, P p) {
         const Filter filter{p.choice(2, Interpolation::area), p.flag(3),
                             p.choice(4, Convention::tf2)};
         canvas.resize(p.integer(0), p.integer(1), filter);
       }},
      {"blur", [](Canvas& canvas, P p) { canvas.blur(p.number(0), p.integer(1), p.integer(2)); }},
  };
}

Operation operation_named(std::string_view name) {
  static const InstructionSet sets[] = {geometry_instructions(), warp_instructions(),
                                        tone_instructions(), colour_instructions(),
                                        patch_instructions()};
  for (const InstructionSet& set : sets) {
    for (const auto& [known, operation] : set) {
      if (known == name) return operation;
    }
  }
  throw std::invalid_argument("unknown instruction " + std::string(name));
}

}  // namespace batchfeed
