#include <algorithm>
#include <cstring>

#include "bindings/bindings.h"
#include "cache/pixel_cache.h"
#include "io/file.h"

namespace batchfeed::bindings {

std::string encoded_path(nb::handle path) {
  PyObject* result = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&result)) == 0) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(result);
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> encoded_paths(const nb::list& paths) {
  std::vector<std::string> names;
  for (const nb::handle path : paths) names.push_back(encoded_path(path));
  return names;
}

Joined::Joined(const Blobs& blobs) : blobs_(&blobs) {
  starts_.reserve(blobs.items.size() + 1);
  for (const Bytes& bytes : blobs.items) starts_.push_back(size() + length_of(bytes));
  data_.reset(new uint8_t[size()]);
}

void Joined::fill(size_t row) {
  const auto copy = [&](const Bytes& bytes) {
    std::copy_n(bytes.data, bytes.size, data_.get() + starts_[row]);
  };
  const Bytes& bytes = blobs_->items[row];
  bytes.origin ? copy(content_of(bytes)) : copy(bytes);
}

Out<uint8_t> Joined::release() { return as_array(std::move(data_), {size()}); }

namespace {

std::pair<Blobs, Faults> read_files(Lane& lane, const nb::list& paths, int64_t limit, bool clip,
                                    const PixelCache* cache) {
  if (clip) cache = nullptr;
  const std::vector<std::string> names = encoded_paths(paths);
  Blobs blobs{std::vector<Bytes>(names.size())};
  std::vector<uint8_t> is_cold(names.size());
  const auto put = [&](size_t row, const File& file, Bytes content) {
    blobs.items[row] = cache ? cache->marked(names[row], file, std::move(content)) : content;
  };
  Faults faults = run_rows(lane, Phase::read, names.size(), [&](size_t row) {
    if (auto known = cache ? cache->unread(names[row], limit) : std::nullopt) {
      blobs.items[row] = std::move(*known);
      return;
    }
    const File file(names[row]);
    if (file.size() > limit && !clip) {
      throw BadSample("it has " + std::to_string(file.size()) + " bytes, over the limit of " +
                      std::to_string(limit));
    }
    std::optional<Bytes> bytes = file.read_if_cached(std::min(file.size(), limit));
    is_cold[row] = !bytes;
    if (bytes) put(row, file, std::move(*bytes));
  });
  // All cold files are now on their way. This thread waits for them, so the pool keeps decoding.
  if (std::count(is_cold.begin(), is_cold.end(), 1) > 0) {
    Lane here(nullptr, 0);
    const Faults more = run_rows(here, Phase::read, names.size(), [&](size_t row) {
      if (!is_cold[row] || lane.cancelled) return;
      const File file(names[row]);
      put(row, file, file.read(0, std::min(file.size(), limit)));
    });
    if (lane.cancelled) throw Cancelled();
    lane.read_time += here.read_time;
    faults.insert(faults.end(), more.begin(), more.end());
  }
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

// A row's content, which is read now if the pixel cache had spared that.
nb::bytes item(const Blobs& blobs, size_t row) {
  Bytes bytes = blobs.items.at(row);
  if (is_unread(bytes)) {
    Lane here(nullptr, 0);
    const auto read = [&](size_t) { bytes = content_of(bytes); };
    for (const auto& [_, cause, error_number] : run_rows(here, Phase::read, 1, read)) {
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(error_number, cause).ptr());
      throw nb::python_error();
    }
  }
  return nb::bytes(bytes.data, bytes.size);
}

Out<int64_t> lengths(const Blobs& blobs) {
  Out<int64_t> result = new_array<int64_t>({blobs.items.size()});
  int64_t* to = result.data();
  for (const Bytes& bytes : blobs.items) *to++ = length_of(bytes);
  return result;
}

Blobs slices(const Blobs& blobs, const In<int64_t>& starts, const In<int64_t>& stops) {
  require(starts.size() == blobs.items.size() && stops.size() == starts.size(),
          "each row needs a start and a stop");
  Blobs result = blobs;
  for (size_t i = 0; i < starts.size(); ++i) {
    Bytes& bytes = result.items[i] = content_of(blobs.items[i]);
    bytes.origin = nullptr;
    require(0 <= starts(i) && starts(i) <= stops(i) && static_cast<size_t>(stops(i)) <= bytes.size,
            "a slice is out of range");
    bytes.data += starts(i);
    bytes.size = stops(i) - starts(i);
  }
  return result;
}

Out<uint8_t> joined(const Blobs& blobs, Lane& lane) {
  Joined result(blobs);
  // A small copy takes less time than getting the GIL back can.
  if (result.size() > size_t{4} << 20) {
    run_rows(lane, Phase::read, blobs.items.size(), [&](size_t row) { result.fill(row); });
  } else {
    for (size_t row = 0; row < blobs.items.size(); ++row) result.fill(row);
  }
  return result.release();
}

nb::list to_list(const Blobs& blobs) {
  nb::list result;
  for (size_t row = 0; row < blobs.items.size(); ++row) result.append(item(blobs, row));
  return result;
}

nb::list texts(const Blobs& blobs) {
  nb::list result;
  for (const Bytes& file : blobs.items) {
    const Bytes bytes = content_of(file);
    PyObject* text = PyUnicode_DecodeUTF8(reinterpret_cast<const char*>(bytes.data),
                                          static_cast<Py_ssize_t>(bytes.size), "surrogateescape");
    if (text == nullptr) throw nb::python_error();
    result.append(nb::steal(text));
  }
  return result;
}

void bind(nb::module_& module) {
  nb::class_<Blobs>(module, "Blobs")
      .def("__init__", copy_of)
      .def("__len__", [](const Blobs& blobs) { return blobs.items.size(); })
      .def("__getitem__", item)
      .def("take", take, nb::arg("rows").noconvert())
      .def("lengths", lengths)
      .def("slices", slices, nb::arg("starts").noconvert(), nb::arg("stops").noconvert())
      .def("joined", joined)
      .def("tolist", to_list)
      .def("texts", texts)
      .def_static("concat", concat);
  module.def("read_files", read_files, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("cache") = nb::none());
}

const Registration registration(bind);

}  // namespace
}  // namespace batchfeed::bindings
