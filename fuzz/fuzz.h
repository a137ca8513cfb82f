// What the fuzz targets share. An input is a file, followed by the choices that a target draws.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "base/image.h"

namespace batchfeed::fuzz {

constexpr size_t kChoices = 32;  // bytes; seeds.py appends as many
constexpr int64_t kMaxPixels = 1 << 17;

inline void check(bool condition, const char* claim) {
  if (condition) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::abort();
}

// In memory of exactly this size, so that reading one byte too many is seen.
inline Bytes copy_of(const uint8_t* data, size_t size) {
  Bytes bytes;
  std::copy_n(data, size, bytes.allocate(size));
  return bytes;
}

inline bool same(const Bytes& a, const uint8_t* b, size_t size) {
  return a.size == size && std::equal(b, b + size, a.data);
}

inline bool same(const Image& a, const Image& b) {
  if (a.height != b.height || a.width != b.width || a.row_bytes() != b.row_bytes()) return false;
  for (int y = 0; y < a.height; ++y) {
    if (!std::equal(a.row(y), a.row(y) + a.row_bytes(), b.row(y))) return false;
  }
  return true;
}

// BadSample is the only exception that bad data may cause.
template <class Work>
auto unless_refused(Work work) -> std::optional<decltype(work())> {
  try {
    return work();
  } catch (const BadSample&) {
    return std::nullopt;
  }
}

class Input {
 public:
  Input(const uint8_t* data, size_t size)
      : file(copy_of(data, size - std::min(size, kChoices))),
        choices_(data + file.size, size - file.size) {}

  int between(int low, int high) { return choices_.ConsumeIntegralInRange(low, high); }

  Rect window(int height, int width) {
    const int top = between(0, height - 1), left = between(0, width - 1);
    return {top, left, between(1, height - top), between(1, width - left)};
  }

  // For mending checksums, which no mutation would get right.
  uint8_t* writable() { return const_cast<uint8_t*>(file.data); }

  Bytes file;

 private:
  FuzzedDataProvider choices_;
};

void run(Input& input);

}  // namespace batchfeed::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  batchfeed::fuzz::Input input(data, size);
  batchfeed::fuzz::run(input);
  return 0;
}
