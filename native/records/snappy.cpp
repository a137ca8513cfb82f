#include "records/snappy.h"

#include <cstring>

#include "base/errors.h"

namespace batchfeed {
namespace {

constexpr size_t kSpacing = 1024;   // the least content between two points
constexpr size_t kMostGrowth = 22;  // three bytes copy at most 64

[[noreturn]] void corrupt() { throw BadSample("its Snappy data is corrupt"); }

// `length` bytes: those `distance` back in the content, or else those that the reader just passed.
struct Element {
  size_t length, distance;
};

class Elements {
 public:
  explicit Elements(const Bytes& packed) : packed_(packed) {}

  bool done() const { return read == packed_.size; }

  Element next() {
    const size_t tag = number(1), kind = tag & 3, high = tag >> 2;
    Element element{high + 1, 0};
    if (kind == 0) {
      if (high >= 60) element.length = number(high - 59) + 1;
      skip(element.length);
    } else {
      if (kind == 1) element.length = 4 + (high & 7);
      element.distance = kind == 1 ? (high >> 3 << 8) | number(1) : number(kind == 2 ? 2 : 4);
      if (element.distance == 0 || element.distance > written) corrupt();
    }
    written += element.length;
    return element;
  }

  size_t read = 0, written = 0;

 private:
  void skip(size_t count) {
    if (count > packed_.size - read) corrupt();
    read += count;
  }

  size_t number(size_t bytes) {
    skip(bytes);
    size_t value = 0;
    for (size_t i = 1; i <= bytes; ++i) value = value << 8 | packed_.data[read - i];
    return value;
  }

  const Bytes& packed_;
};

}  // namespace

std::vector<int64_t> snappy_points(const Bytes& packed) {
  std::vector<int64_t> points{0, 0};
  const auto latest = [&] { return static_cast<size_t>(points.back()); };
  for (Elements elements(packed); !elements.done();) {
    const Element element = elements.next();
    const size_t source = elements.written - element.length - element.distance;
    while (source < latest()) points.resize(points.size() - 2);
    // Compressors work in blocks whose size is a power of two, and never refer across them.
    const size_t end = elements.written;
    if (end >= latest() + kSpacing || end % kSpacing == 0 || elements.done()) {
      points.push_back(static_cast<int64_t>(elements.read));
      points.push_back(static_cast<int64_t>(end));
    }
  }
  return points;
}

Bytes unsnap(const Bytes& packed, size_t size) {
  if (size / kMostGrowth > packed.size) corrupt();
  Bytes content;
  uint8_t* const start = content.allocate(size);
  Elements elements(packed);
  while (!elements.done()) {
    const auto [length, distance] = elements.next();
    if (elements.written > size) corrupt();
    uint8_t* const to = start + elements.written - length;
    const uint8_t* const from = distance ? to - distance : packed.data + elements.read - length;
    if (distance == 0 || distance >= length) {
      std::memcpy(to, from, length);
    } else {
      for (size_t i = 0; i < length; ++i) to[i] = from[i];  // it repeats what it has just written
    }
  }
  if (elements.written != size) corrupt();
  return content;
}

}  // namespace batchfeed
