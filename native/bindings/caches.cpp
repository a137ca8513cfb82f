#include "bindings/bindings.h"
#include "codecs/jpeg.h"

namespace batchfeed::bindings {
namespace {

// A file's path, and the key, offset and size of each record in it.
using Part = std::pair<nb::object, In<uint64_t, 2>>;

void open_index(EntryIndex* self, const std::vector<Part>& parts) {
  for (const Part& part : parts) require(part.second.shape(1) == 3, "a place is three numbers");
  new (self) EntryIndex();
  for (const auto& [path, places] : parts) {
    self->add_part(encoded_path(path), places.data(), places.shape(0));
  }
  self->sort();
}

enum class Found : uint8_t { unsuited, known, missing };

using Record = std::pair<uint64_t, nb::bytes>;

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
    records.emplace_back(digests[row].low, nb::bytes(built[row].data(), built[row].size()));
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
      .def("__init__", open_index, nb::arg("parts").noconvert())
      .def("__len__", &EntryIndex::size);
  module.def("survey_jpegs", survey);
});

}  // namespace batchfeed::bindings
