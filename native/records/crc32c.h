// CRC-32C (Castagnoli).
#pragma once

#include <cstddef>
#include <cstdint>

namespace batchfeed {

// With the CPU's instruction, where it has one.
uint32_t crc32c(const uint8_t* data, size_t size);

uint32_t portable_crc32c(const uint8_t* data, size_t size);

}  // namespace batchfeed
