// These keep the GIL: they take microseconds, and getting it back can take milliseconds.
#include "base/hash.h"

#include "bindings/bindings.h"

namespace batchfeed::bindings {
namespace {

Out<uint64_t> fold_each(const In<uint64_t>& keys, const In<int64_t>& values) {
  require(keys.size() == values.size() || keys.size() == 1, "keys and values differ in length");
  const size_t step = keys.size() == 1 ? 0 : 1;
  Out<uint64_t> results = new_array<uint64_t>({values.size()});
  for (size_t i = 0; i < values.size(); ++i) results.data()[i] = fold(keys(i * step), values(i));
  return results;
}

Out<uint64_t> fold_all(const In<uint64_t>& keys, uint64_t value) {
  Out<uint64_t> results = new_array<uint64_t>({keys.size()});
  for (size_t i = 0; i < keys.size(); ++i) results.data()[i] = fold(keys(i), value);
  return results;
}

Out<double> uniform(const In<uint64_t>& keys, uint64_t first, size_t count) {
  Out<double> results = new_array<double>({keys.size(), count});
  double* to = results.data();
  for (size_t i = 0; i < keys.size(); ++i) {
    for (size_t k = 0; k < count; ++k) *to++ = unit_interval(fold(keys(i), first + k));
  }
  return results;
}

// Two 24-bit numbers from each draw.
Out<float> noise(const In<uint64_t>& keys, uint64_t first, size_t count) {
  Out<float> results = new_array<float>({keys.size(), count});
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint64_t key = keys(i);
    float* to = results.data() + i * count;
    for (size_t k = 0; k < count; k += 2) {
      const uint64_t bits = fold(key, first + k / 2);
      to[k] = static_cast<float>(static_cast<int32_t>(bits >> 40)) * 0x1p-24F;
      if (k + 1 < count)
        to[k + 1] = static_cast<float>(static_cast<int32_t>(bits & 0xFFFFFF)) * 0x1p-24F;
    }
  }
  return results;
}

Out<int64_t> permute(const In<uint64_t>& keys, const In<int64_t>& positions, int64_t size) {
  require(keys.size() == positions.size(), "keys and positions differ in length");
  Out<int64_t> results = new_array<int64_t>({keys.size()});
  for (size_t i = 0; i < keys.size(); ++i) {
    require(positions(i) >= 0 && positions(i) < size, "a position is out of range");
    results.data()[i] = positions(i);
  }
  Permutation(size).apply(keys.data(), reinterpret_cast<uint64_t*>(results.data()), keys.size());
  return results;
}

}  // namespace

const Registration registration([](nb::module_& module) {
  const auto keys = nb::arg("keys").noconvert();
  module.def("fold", fold_all, keys, nb::arg("value"));
  module.def("fold_each", fold_each, keys, nb::arg("values").noconvert());
  module.def("uniform", uniform, keys, nb::arg("first"), nb::arg("count"));
  module.def("noise", noise, keys, nb::arg("first"), nb::arg("count"));
  module.def("permute", permute, keys, nb::arg("positions").noconvert(), nb::arg("size"));
});

}  // namespace batchfeed::bindings
