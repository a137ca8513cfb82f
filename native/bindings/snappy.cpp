#include "records/snappy.h"

#include "bindings/bindings.h"
#include "records/prefixed.h"

namespace batchfeed::bindings {
namespace {

std::pair<Out<int64_t>, Faults> points_of(Lane& lane, const Blobs& packed) {
  require(packed.items.size() == 1, "expected one row");
  std::vector<int64_t> points;
  Faults faults =
      run_rows(lane, Phase::read, 1, [&](size_t) { points = snappy_points(packed.items[0]); });
  return {as_array(std::move(points)), std::move(faults)};
}

std::pair<Blobs, Faults> unsnap_rows(Lane& lane, const Blobs& packed, const In<int64_t>& sizes) {
  require(sizes.size() == packed.items.size(), "each row needs a size");
  Blobs result = packed;
  Faults faults = run_rows(lane, Phase::read, sizes.size(), [&](size_t row) {
    if (sizes(row) > 0) result.items[row] = unsnap(packed.items[row], sizes(row));
  });
  return {std::move(result), std::move(faults)};
}

std::pair<Out<int64_t>, Faults> ends_of(Lane& lane, const Blobs& page, const In<int64_t>& points,
                                        size_t start, size_t count) {
  require(page.items.size() == 1 && points.size() % 2 == 0, "expected one row, and pairs");
  const std::vector<int64_t> pairs(points.data(), points.data() + points.size());
  std::vector<int64_t> ends;
  Faults faults = run_rows(lane, Phase::read, 1,
                           [&](size_t) { ends = value_ends(page.items[0], pairs, start, count); });
  return {as_array(std::move(ends)), std::move(faults)};
}

void bind(nb::module_& module) {
  module.def("snappy_points", points_of);
  module.def("value_ends", ends_of);
  module.def("unsnap", unsnap_rows, nb::arg("lane"), nb::arg("packed"),
             nb::arg("sizes").noconvert());
}

const Registration registration(bind);

}  // namespace
}  // namespace batchfeed::bindings
