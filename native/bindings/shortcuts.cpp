#include "bindings/bindings.h"
#include "codecs/jpeg.h"

namespace batchfeed::bindings {
namespace {

// Digests (N, 2), the N + 1 offsets of their records, and the records.
using Part = std::tuple<In<uint64_t, 2>, In<int64_t>, In<uint8_t>>;

// The parts come from files, so nothing about them is taken on trust.
void open_index(EntryIndex* self, const std::vector<Part>& parts) {
  new (self) EntryIndex();
  for (const auto& [digests, offsets, records] : parts) {
    if (digests.shape(1) != 2 || offsets.size() != digests.shape(0) + 1) continue;
    for (size_t i = 0; i < digests.shape(0); ++i) {
      const int64_t start = offsets(i), end = offsets(i + 1);
      if (start < 0 || end < start || end > static_cast<int64_t>(records.size())) continue;
      self->add({digests(i, 0), digests(i, 1)}, records.data() + start, end - start);
    }
  }
  self->sort();
}

enum class Found : uint8_t { unsuited, known, missing };

using Record = std::tuple<uint64_t, uint64_t, nb::bytes>;

std::tuple<std::vector<int>, std::vector<Record>, Faults> survey(Lane& lane, const Blobs& files,
                                                                 const EntryIndex& index) {
  const size_t count = files.items.size();
  std::vector<int> found(count, static_cast<int>(Found::unsuited));
  std::vector<Digest> digests(count);
  std::vector<std::vector<uint8_t>> built(count);
  Faults faults = run_rows(lane, Phase::render, count, [&](size_t row) {
    const Bytes& file = files.items[row];
    if (!jpeg::version() || !jpeg::matches(file) || !jpeg::read_header(file).supported) return;
    digests[row] = digest_of(file.data, file.size);
    if (index.find(digests[row]).size > 0) {
      found[row] = static_cast<int>(Found::known);
    } else if (const std::vector<uint8_t> table = jpeg::entry_points(file); !table.empty()) {
      found[row] = static_cast<int>(Found::missing);
      built[row] = EntryIndex::record_of(digests[row], table);
    }
  });
  std::vector<Record> records;
  for (size_t row = 0; row < count; ++row) {
    if (built[row].empty()) continue;
    records.emplace_back(digests[row].low, digests[row].high,
                         nb::bytes(built[row].data(), built[row].size()));
  }
  return {std::move(found), std::move(records), std::move(faults)};
}

}  // namespace

const Registration registration([](nb::module_& module) {
  nb::class_<PixelCache>(module, "PixelCache")
      .def(nb::init<int64_t>())
      .def("reserve", &PixelCache::reserve)
      .def_prop_ro("counts", [](const PixelCache& cache) {
        return std::tuple(cache.used.load(), cache.hits.load(), cache.misses.load());
      });
  nb::class_<EntryIndex>(module, "EntryIndex")
      .def("__init__", open_index, nb::arg("parts").noconvert(), nb::keep_alive<1, 2>())
      .def("__len__", &EntryIndex::size);
  module.def("survey_jpegs", survey);
});

}  // namespace batchfeed::bindings
