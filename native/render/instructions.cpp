#include "render/instructions.h"

#include "base/errors.h"
#include "render/colour.h"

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

namespace {

void crop(Canvas& canvas, const Parameters& p) {
  const Rect rect{p.integer(0), p.integer(1), p.integer(2), p.integer(3)};
  canvas.crop(rect, p.choice(4, Border::symmetric), p.rest(5), p.rest_count(5));
}

void flip(Canvas& canvas, const Parameters& p) { canvas.flip(p.flag(0), p.flag(1)); }

void resize(Canvas& canvas, const Parameters& p) {
  canvas.resize(p.integer(0), p.integer(1), {p.choice(2, Interpolation::area), p.flag(3)});
}

constexpr std::pair<std::string_view, Operation> kOperations[] = {
    {"crop", crop},
    {"flip", flip},
    {"resize", resize},
    {"grayscale", grayscale},
};

}  // namespace

Operation operation_named(std::string_view name) {
  for (const auto& [known, operation] : kOperations) {
    if (known == name) return operation;
  }
  throw std::invalid_argument("unknown instruction " + std::string(name));
}

}  // namespace batchfeed
