// Inflating data that is nearly all long repeats.
#pragma once

#include <cstddef>
#include <cstdint>

namespace batchfeed {

// Inflates a zlib stream of exactly `out_size` bytes, and checks its Adler sum, or
// returns false. Repeats are filled at the speed of memset, where zlib copies a byte at a time, but
// codes are read bit by bit, so this wins only on streams that are tiny beside their output.
bool inflate_runs(const uint8_t* in, size_t in_size, uint8_t* out, size_t out_size);

}  // namespace batchfeed
