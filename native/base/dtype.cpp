#include "base/dtype.h"

namespace batchfeed {
namespace {

// The common case of class maps going into a batch, which the compiler vectorises.
void widen(const void* from, DType from_type, int64_t* to, size_t count) {
  with_type(from_type, [&](auto element) {
    const auto* values = static_cast<const decltype(element)*>(from);
    for (size_t i = 0; i < count; ++i) to[i] = static_cast<int64_t>(values[i]);
  });
}

}  // namespace

void convert(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
  } else if (to_type == DType::i64 && from_type < DType::u64) {
    widen(from, from_type, static_cast<int64_t*>(to), count);
  } else if (to_type == DType::f32) {
    with_type(from_type, [&](auto element) {
      const auto* values = static_cast<const decltype(element)*>(from);
      auto* results = static_cast<float*>(to);
      for (size_t i = 0; i < count; ++i) results[i] = static_cast<float>(values[i]);
    });
  } else {
    with_type(from_type, [&](auto element) {
      const auto* values = static_cast<const decltype(element)*>(from);
      with_type(to_type, [&](auto result) {
        auto* results = static_cast<decltype(result)*>(to);
        for (size_t i = 0; i < count; ++i) {
          results[i] = saturate<decltype(result)>(static_cast<double>(values[i]));
        }
      });
    });
  }
}

}  // namespace batchfeed
