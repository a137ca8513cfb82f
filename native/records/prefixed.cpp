#include "records/prefixed.h"

#include "base/errors.h"
#include "records/snappy.h"

namespace batchfeed {

std::vector<int64_t> value_ends(const Bytes& page, const std::vector<int64_t>& points, size_t start,
                                size_t count) {
  const size_t size = points.empty() ? page.size : points.back();
  Bytes part = points.empty() ? page : Bytes{};
  size_t part_start = 0, point = 0;
  const auto byte_at = [&](size_t at) {
    if (at >= part_start + part.size) {
      while (static_cast<size_t>(points[point + 3]) <= at) point += 2;
      const size_t from = points[point], to = points[point + 2];
      require(from <= to && to <= page.size, "the points must be those of the page");
      part_start = points[point + 1];
      part = unsnap({nullptr, page.data + from, to - from}, points[point + 3] - part_start);
    }
    return size_t{part.data[at - part_start]};
  };
  std::vector<int64_t> ends{static_cast<int64_t>(start)};
  for (size_t at = start; count > 0; --count) {
    size_t length = 0;
    for (size_t i = 0; i < 4 && at + i < size; ++i) length |= byte_at(at + i) << 8 * i;
    at += 4 + length;
    if (at > size) throw BadSample("a value is longer than it");
    ends.push_back(static_cast<int64_t>(at));
  }
  return ends;
}

}  // namespace batchfeed
