#include <climits>

#include "bindings/bindings.h"
#include "cache/pixel_cache.h"
#include "render/program.h"

namespace batchfeed::bindings {
namespace {

using InstructionTuple = std::tuple<std::string, In<double, 2>, std::optional<In<bool>>>;
using Output = nb::ndarray<nb::ndim<5>, nb::c_contig, nb::device::cpu>;

// With a few batches in flight, larger ones do not stay in any CPU's cache.
constexpr size_t kCachedBytes = size_t{8} << 20;

Instruction instruction_of(const InstructionTuple& tuple, size_t rows) {
  const auto& [name, parameters, active] = tuple;
  require(parameters.shape(0) == rows || parameters.shape(0) == 1, "parameters do not match rows");
  require(!active || active->size() == rows, "a row mask does not match the rows");
  return {operation_named(name, parameters.shape(1)), parameters.data(),
          static_cast<int>(parameters.shape(1)), parameters.shape(0) == 1 ? 0 : parameters.shape(1),
          active ? active->data() : nullptr};
}

void add_destinations(const Output& output, bool planar, bool bfloat16, bool bypass_caches,
                      std::vector<Destination>& destinations) {
  const auto side = [&](size_t axis) {
    require(output.shape(axis) <= INT_MAX, "an output's side is out of range");
    return static_cast<int>(output.shape(axis));
  };
  Slot slot{planar ? Shape{side(3), side(4), side(2)} : Shape{side(2), side(3), side(4)}};
  slot.dtype = dtype_of(output.dtype());
  if (bfloat16 && slot.dtype == DType::u16) slot.dtype = DType::bf16;  // NumPy has no such type
  slot.plane = planar ? static_cast<size_t>(slot.height) * slot.width : 0;
  slot.data = static_cast<uint8_t*>(output.data());
  slot.bypass_caches = bypass_caches;
  for (size_t i = 0; i < output.shape(0); ++i, slot.data += side(1) * slot.bytes()) {
    destinations.push_back({slot, side(1)});
  }
}

Faults render(Lane& lane, const Pictures& pictures,
              const std::vector<InstructionTuple>& instructions, const std::vector<Output>& outputs,
              bool planar, bool bfloat16, double padding, bool allow_reduction, PixelCache* cache,
              const EntryIndex* index) {
  const size_t rows = pictures.items.size();
  Program program;
  for (const InstructionTuple& tuple : instructions) {
    program.instructions.push_back(instruction_of(tuple, rows));
  }
  program.padding = padding;
  program.caches = {cache, index};
  program.allow_reduction = allow_reduction;

  std::vector<Destination> destinations;
  destinations.reserve(rows);
  size_t bytes = 0;
  for (const Output& output : outputs) bytes += output.nbytes();
  for (const Output& output : outputs) {
    add_destinations(output, planar, bfloat16, bytes > kCachedBytes, destinations);
  }
  require(destinations.size() == rows, "the outputs do not match the rows");

  return run_rows(lane, Phase::render, rows, [&](size_t row) {
    const int64_t decoding = program.run(pictures.items, row, destinations[row]);
    if (decoding > 0) lane.decode_time += decoding;
  });
}

template <size_t kCount>
nb::tuple names_of(const char* const (&names)[kCount]) {
  nb::list list;
  for (const char* name : names) list.append(name ? nb::object(nb::str(name)) : nb::none());
  return nb::tuple(list);
}

nb::dict schema() {
  nb::dict instructions;
  const auto text = [](std::string_view view) { return nb::str(view.data(), view.size()); };
  for (const Definition& definition : all_instructions()) {
    instructions[text(definition.name)] = nb::tuple(text(definition.parameters).attr("split")());
  }
  return instructions;
}

}  // namespace

const Registration registration([](nb::module_& module) {
  module.attr("INSTRUCTIONS") = schema();
  module.attr("INTERPOLATIONS") = names_of(kInterpolationNames);
  module.attr("CONVENTIONS") = names_of(kConventionNames);
  module.attr("BORDERS") = names_of(kBorderNames);
  module.attr("DTYPES") = names_of(kDTypeNames);
  module.attr("MODES") = names_of(kModeNames);
  module.def("render", render, nb::arg("lane"), nb::arg("pictures"),
             nb::arg("instructions").noconvert(), nb::arg("outputs").noconvert(), nb::kw_only(),
             nb::arg("planar") = false, nb::arg("bfloat16") = false, nb::arg("padding") = 0.0,
             nb::arg("allow_reduction") = true, nb::arg("cache") = nb::none(),
             nb::arg("index") = nb::none());
});

}  // namespace batchfeed::bindings
