// Byte strings that each follow their length in 32 bits, as in a plain page of Parquet.
#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.h"

namespace batchfeed {

// `start`, and where each of the `count` values from there on ends. If `page` is packed, `points`
// are its `snappy_points`, and only the parts that hold lengths are unpacked. Throws BadSample.
std::vector<int64_t> value_ends(const Bytes& page, const std::vector<int64_t>& points, size_t start,
                                size_t count);

}  // namespace batchfeed
