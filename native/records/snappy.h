// Snappy's raw format, entered in the middle: one image is unpacked without the rest of its page.
//
// Both functions take a run of whole elements, without the length that starts a Snappy buffer.
#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.h"

namespace batchfeed {

// Pairs of an offset in `packed` and in its content, at which unpacking can begin because nothing
// later refers back across them. The last pair marks the end. Throws BadSample.
std::vector<int64_t> snappy_points(const Bytes& packed);

// The content, which must have `size` bytes. Throws BadSample.
Bytes unsnap(const Bytes& packed, size_t size);

}  // namespace batchfeed
