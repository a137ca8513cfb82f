// What the binding files share. Only this folder knows Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/errors.h"
#include "codecs/picture.h"
#include "pool/pool.h"

namespace batchfeed::bindings {

namespace nb = nanobind;

// A contiguous input array. Bind it with noconvert(), or a mismatch makes a hidden copy.
template <class T, size_t kRank = 1>
using In = nb::ndarray<const T, nb::ndim<kRank>, nb::c_contig, nb::device::cpu>;

template <class T>
using Out = nb::ndarray<nb::numpy, T>;

// A new, uninitialised NumPy array.
template <class T>
Out<T> new_array(std::initializer_list<size_t> shape) {
  size_t size = 1;
  for (const size_t side : shape) size *= side;
  T* data = new T[size];
  const nb::capsule owner(data, [](void* memory) noexcept { delete[] static_cast<T*>(memory); });
  return Out<T>(data, shape, owner);
}

// A NumPy array that takes over the memory of `values`.
template <class T>
Out<T> as_array(std::vector<T>&& values) {
  auto* kept = new std::vector<T>(std::move(values));
  const nb::capsule owner(
      kept, [](void* memory) noexcept { delete static_cast<std::vector<T>*>(memory); });
  kept->reserve(1);  // NumPy wants an address even for no values
  return Out<T>(kept->data(), {kept->size()}, owner);
}

// Paths may hold bytes that are not UTF-8, so Python's own rule encodes them.
std::string encoded_path(nb::handle path);

DType dtype_of(nb::dlpack::dtype dtype);

// A column of byte strings.
struct Blobs {
  std::vector<Bytes> items;
};

// A column of inputs to the renderer.
struct Pictures {
  std::vector<Picture> items;
  std::vector<nb::object> borrowed;  // the Python objects that hold their bytes
};

// (row, cause, errno) for each row that failed.
using Faults = std::vector<std::tuple<size_t, std::string, int>>;

// Runs `task` for each row without the GIL.
Faults run_rows(Lane& lane, Phase phase, size_t rows, const RowTask& task);

// Like `run_rows`, but one thread takes `group` neighbouring rows in turn, so that they can share
// memory and handles: `task(row, shared)` gets a `Shared` that lives as long as its group runs.
template <class Shared, class Task>
Faults run_groups(Lane& lane, size_t rows, size_t group, const Task& task) {
  std::vector<Faults> found((rows + group - 1) / group);
  run_rows(lane, Phase::read, found.size(), [&](size_t number) {
    Shared shared;
    for (size_t row = number * group; row < std::min(rows, (number + 1) * group); ++row) {
      try {
        task(row, shared);
      } catch (const BadSample& bad) {
        found[number].emplace_back(row, bad.what(), bad.error_number);
      }
    }
  });
  Faults faults;
  for (const Faults& own : found) faults.insert(faults.end(), own.begin(), own.end());
  return faults;
}

// A `group` that suits rows of so many bytes in all.
size_t group_for(size_t rows, size_t bytes);

// Each binding file has one static Registration, whose function runs when the module loads.
struct Registration {
  using Bind = void (*)(nb::module_&);
  explicit Registration(Bind bind) noexcept : bind(bind), next(first) { first = this; }

  Bind bind;
  const Registration* next;
  static inline const Registration* first = nullptr;
};

}  // namespace batchfeed::bindings
