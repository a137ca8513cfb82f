// Undoing the filters of a PNG's rows.
#pragma once

#include <cstddef>
#include <cstdint>

namespace batchfeed::png {

// In place, for pixels of `pixel` bytes. It reads up to 8 bytes past both rows. False if there is
// no such filter.
bool unfilter(int filter, uint8_t* row, const uint8_t* above, size_t size, size_t pixel);

}  // namespace batchfeed::png
