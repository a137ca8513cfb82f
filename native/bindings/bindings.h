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

// A NumPy array that takes over `data`.
template <class T>
Out<T> as_array(std::unique_ptr<T[]> data, std::initializer_list<size_t> shape) {
  const nb::capsule owner(data.get(),
                          [](void* memory) noexcept { delete[] static_cast<T*>(memory); });
  return Out<T>(data.release(), shape, owner);
}

// A new, uninitialised NumPy array.
template <class T>
Out<T> new_array(std::initializer_list<size_t> shape) {
  size_t size = 1;
  for (const size_t side : shape) size *= side;
  return as_array(std::unique_ptr<T[]>(new T[size]), shape);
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
std::vector<std::string> encoded_paths(const nb::list& paths);

DType dtype_of(nb::dlpack::dtype dtype);

// A column of byte strings.
struct Blobs {
  std::vector<Bytes> items;
};

// The strings of a column end to end. Only `release` needs the GIL.
class Joined {
 public:
  explicit Joined(const Blobs& blobs);

  size_t size() const { return starts_.back(); }
  void fill(size_t row);   // copies one string
  Out<uint8_t> release();  // once all are filled

 private:
  const Blobs* blobs_;
  std::vector<size_t> starts_{0};
  std::unique_ptr<uint8_t[]> data_;
};

// A column of inputs to the renderer.
struct Pictures {
  std::vector<Picture> items;
  std::vector<nb::object> borrowed;  // the Python objects that hold their bytes
};

// (row, cause, errno) for each row that failed.
using Faults = std::vector<std::tuple<size_t, std::string, int>>;

// Runs `task` for each row without the GIL, and `then` on this thread before it is retaken.
Faults run_rows(Lane& lane, Phase phase, size_t rows, const RowTask& task,
                const std::function<void()>& then = {});

// Neighbouring rows that one thread takes in turn, so that they can share memory and handles.
struct Group {
  size_t number, first, stop;
  Faults& faults;

  // Runs `task` for each row. A BadSample is the fault of that row alone.
  template <class Task>
  void each_row(const Task& task) const {
    for (size_t row = first; row < stop; ++row) {
      try {
        task(row);
      } catch (const BadSample& bad) {
        faults.emplace_back(row, bad.what(), bad.error_number);
      }
    }
  }
};

constexpr size_t kLargestGroup = 64;

// The size of a group that suits rows of so many bytes in all.
size_t group_for(size_t rows, size_t bytes);

// Like `run_rows`, for each group of `size` rows.
Faults run_groups(Lane& lane, size_t rows, size_t size,
                  const std::function<void(const Group&)>& task,
                  const std::function<void()>& then = {});

// Each binding file has one static Registration, whose function runs when the module loads.
struct Registration {
  using Bind = void (*)(nb::module_&);
  explicit Registration(Bind bind) noexcept : bind(bind), next(first) { first = this; }

  Bind bind;
  const Registration* next;
  static inline const Registration* first = nullptr;
};

}  // namespace batchfeed::bindings
