#include <cstring>

#include "bindings/bindings.h"
#include "io/file.h"

namespace batchfeed::bindings {
namespace {

// Paths may hold bytes that are not UTF-8, so Python's own rule encodes them.
std::string encoded_path(nb::handle path) {
  PyObject* result = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&result)) == 0) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(result);
  return {bytes.c_str(), bytes.size()};
}

std::pair<Blobs, Faults> read_files(Lane& lane, const nb::list& paths, int64_t limit, bool clip) {
  std::vector<std::string> names;
  for (const nb::handle path : paths) names.push_back(encoded_path(path));
  Blobs blobs{std::vector<Bytes>(names.size())};
  Faults faults = run_rows(lane, Phase::read, names.size(), [&](size_t row) {
    const File file(names[row]);
    if (file.size() > limit && !clip) {
      throw BadSample("it has " + std::to_string(file.size()) + " bytes, over the limit of " +
                      std::to_string(limit));
    }
    blobs.items[row] = file.read(0, std::min(file.size(), limit));
  });
  return {std::move(blobs), std::move(faults)};
}

void copy_of(Blobs* self, const std::vector<nb::bytes>& values) {
  Blobs blobs{std::vector<Bytes>(values.size())};
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(blobs.items[i].allocate(values[i].size()), values[i].data(), values[i].size());
  }
  new (self) Blobs(std::move(blobs));
}

Blobs take(const Blobs& blobs, const In<int64_t>& rows) {
  Blobs result;
  for (size_t i = 0; i < rows.size(); ++i) result.items.push_back(blobs.items.at(rows(i)));
  return result;
}

Blobs concat(const std::vector<const Blobs*>& parts) {
  Blobs result;
  for (const Blobs* part : parts) {
    result.items.insert(result.items.end(), part->items.begin(), part->items.end());
  }
  return result;
}

}  // namespace

const Registration registration([](nb::module_& module) {
  nb::class_<Blobs>(module, "Blobs")
      .def("__init__", copy_of)
      .def("__len__", [](const Blobs& blobs) { return blobs.items.size(); })
      .def("__getitem__",
           [](const Blobs& blobs, size_t row) {
             const Bytes& bytes = blobs.items.at(row);
             return nb::bytes(bytes.data, bytes.size);
           })
      .def("take", take, nb::arg("rows").noconvert())
      .def_static("concat", concat);
  module.def("read_files", read_files);
});

}  // namespace batchfeed::bindings
