#include "render/instructions.h"

#include "base/errors.h"
#include "render/holes.h"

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

namespace {

void crop(Canvas& canvas, const Parameters& p) {
  canvas.crop(p.rect(0), p.choice(4, Border::symmetric), p.rest(5), p.rest_count(5));
}

void flip(Canvas& canvas, const Parameters& p) { canvas.flip(p.flag(0), p.flag(1)); }

void transpose(Canvas& canvas, const Parameters&) { canvas.transpose(); }

void resize(Canvas& canvas, const Parameters& p) {
  const int height = p.integer(0), width = p.integer(1);
  const Filter filter{p.choice(2, Interpolation::area), p.flag(3), p.choice(4, Convention::tf2)};
  if (filter.interpolation == Interpolation::nearest || !may_have_holes(canvas)) {
    return canvas.resize(height, width, filter);
  }
  resample_around_holes(canvas, false, [&](Canvas& map, bool nearest, double) {
    map.resize(height, width, nearest ? Filter{Interpolation::nearest} : filter);
  });
}

void blur(Canvas& canvas, const Parameters& p) {
  canvas.blur(p.number(0), p.integer(1), p.integer(2));
}

}  // namespace

InstructionSet geometry_instructions() {
  return {
      // A fill is one value, or one for each channel.
      {"crop", "top left height width border *fill", crop},
      {"flip", "horizontal vertical", flip},
      {"transpose", "", transpose},
      {"resize", "height width interpolation antialias convention", resize},
      // The taps are those on each side of a pixel.
      {"blur", "sigma taps_down taps_across", blur},
  };
}

const InstructionSet& all_instructions() {
  static const InstructionSet all = [] {
    InstructionSet joined;
    for (const InstructionSet& set :
         {geometry_instructions(), warp_instructions(), tone_instructions(), colour_instructions(),
          patch_instructions()}) {
      joined.insert(joined.end(), set.begin(), set.end());
    }
    return joined;
  }();
  return all;
}

Operation operation_named(std::string_view name, size_t count) {
  for (const auto& [known, parameters, operation] : all_instructions()) {
    if (known != name) continue;
    const size_t names =
        parameters.empty() ? 0 : 1 + std::count(parameters.begin(), parameters.end(), ' ');
    const bool takes_rest = parameters.find('*') != std::string_view::npos;
    if (takes_rest ? count + 1 >= names : count == names) return operation;
    throw std::invalid_argument(std::string(name) + " takes (" + std::string(parameters) +
                                "), not " + std::to_string(count) + " parameters");
  }
  throw std::invalid_argument("unknown instruction " + std::string(name));
}

}  // namespace batchfeed
