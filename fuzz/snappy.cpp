// Snappy entered in the middle, which must give what unpacking all of it gives.
#include "records/snappy.h"

#include "fuzz.h"
#include "records/prefixed.h"

void batchfeed::fuzz::run(Input& input) {
  const Bytes& packed = input.file;
  const auto points = unless_refused([&] { return snappy_points(packed); });
  const size_t stated = input.between(0, 1 << 18);
  const bool fits = unless_refused([&] { return unsnap(packed, stated); }).has_value();
  check(fits == (points && static_cast<size_t>(points->back()) == stated),
        "only sound data of the stated size is unpacked");
  if (!points) return;
  const Bytes content = unsnap(packed, points->back());
  const size_t start = input.between(0, 64), count = input.between(0, 4);
  check(unless_refused([&] { return value_ends(packed, *points, start, count); }) ==
            unless_refused([&] { return value_ends(content, {}, start, count); }),
        "values end at the same places, packed or not");
  const int last = static_cast<int>(points->size() / 2) - 1;
  check(static_cast<size_t>((*points)[2 * last]) == packed.size, "the last point is the end");
  for (int reads = 0; reads < 3 && last > 0; ++reads) {
    const int first = input.between(0, last - 1);
    const int64_t* from = &(*points)[2 * first];
    const int64_t* to = &(*points)[2 * input.between(first + 1, last)];
    const size_t size = to[1] - from[1];
    const Bytes part = unsnap(copy_of(packed.data + from[0], to[0] - from[0]), size);
    check(same(part, content.data + from[1], size), "any two points enclose their own bytes");
  }
}
