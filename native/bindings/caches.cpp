#include "bindings/bindings.h"
#include "cache/pixel_cache.h"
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
    const Bytes file = content_of(files.items[row]);
    if (!jpeg::matches(file) || !jpeg::read_header(file).supported) return;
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

using Pixels = nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using KeptRows = nb::ndarray<nb::numpy, const uint8_t>;

Digest digest_in(const nb::bytes& text) {
  return digest_of(static_cast<const uint8_t*>(text.data()), text.size());
}

// The bytes as (height, width, bytes of a pixel), and the dtype's name.
std::optional<std::pair<KeptRows, const char*>> find_pixels(PixelCache& cache, const Blobs& files,
                                                            size_t row, const nb::bytes& variant) {
  const std::optional<Image> image = cache.find(files.items.at(row), digest_in(variant));
  if (!image) return std::nullopt;
  const size_t height = image->height, width = image->width;
  return std::pair(KeptRows(image->data, {height, width, image->pixel_bytes()}, nb::find(&cache)),
                   kDTypeNames[static_cast<int>(image->dtype)]);
}

std::optional<std::pair<int, int>> size_of_pixels(const PixelCache& cache, const Blobs& files,
                                                  size_t row, const nb::bytes& variant) {
  const std::optional<Shape> shape = cache.shape_of_unread(files.items.at(row), digest_in(variant));
  if (!shape) return std::nullopt;
  return std::pair(shape->height, shape->width);
}

void keep_pixels(PixelCache& cache, const Blobs& files, size_t row, const nb::bytes& variant,
                 const Pixels& pixels) {
  const auto side = [&](size_t axis) {
    require(pixels.shape(axis) > 0 && pixels.shape(axis) <= INT32_MAX, "a side is out of range");
    return static_cast<int>(pixels.shape(axis));
  };
  const Shape shape{side(0), side(1), side(2), dtype_of(pixels.dtype())};
  const Image image{shape, static_cast<uint8_t*>(const_cast<void*>(pixels.data())),
                    shape.row_bytes()};
  const Digest key = digest_in(variant);
  Lane here(nullptr, 0);
  run_rows(here, Phase::render, 1, [&](size_t) { cache.keep(files.items.at(row), key, image); });
}

}  // namespace

const Registration registration([](nb::module_& module) {
  nb::class_<PixelCache>(module, "PixelCache")
      .def(nb::init<int64_t, int>())
      .def_static("file_size", &SharedTable::file_size)
      .def("find", find_pixels)
      .def("size", size_of_pixels)
      .def("keep", keep_pixels)
      .def_prop_ro("counts", [](const PixelCache& cache) {
        return std::tuple(cache.used(), cache.hits.load(), cache.misses.load());
      });
  nb::class_<EntryIndex>(module, "EntryIndex")
      .def("__init__", open_index, nb::arg("parts").noconvert())
      .def("__len__", &EntryIndex::size);
  module.def("survey_jpegs", survey);
});

}  // namespace batchfeed::bindings
