#include "records/zip.h"

#include "bindings/bindings.h"

namespace batchfeed::bindings {
namespace {

std::pair<Blobs, Faults> unzip(Lane& lane, const Blobs& members, const In<int64_t>& facts) {
  const size_t rows = members.items.size();
  require(facts.size() == zip::Member::kFacts * rows, "each member needs its facts");
  Blobs contents{std::vector<Bytes>(rows)};
  Faults faults = run_rows(lane, Phase::read, rows, [&](size_t row) {
    contents.items[row] =
        zip::content(members.items[row], zip::Member(facts.data() + zip::Member::kFacts * row));
  });
  return {std::move(contents), std::move(faults)};
}

void bind(nb::module_& module) {
  module.def("unzip", unzip, nb::arg("lane"), nb::arg("members"), nb::arg("facts").noconvert());
}

const Registration registration(bind);

}  // namespace
}  // namespace batchfeed::bindings
