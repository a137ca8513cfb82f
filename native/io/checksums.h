// The checksums of gzip, zip, PNG and zlib. Each goes on from `sum`, that of the bytes before.
#pragma once

#include <array>

#include "base/bytes.h"

namespace batchfeed {

uint32_t crc32(const uint8_t* data, size_t size, uint32_t sum = 0);
uint32_t adler32(const uint8_t* data, size_t size, uint32_t sum = 1);

// Table k advances a CRC over a byte and k zeros.
template <uint32_t kPolynomial>
inline constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t sum = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? kPolynomial : 0);
      table[byte] = sum;
    }
  }
  return tables;
}();

// Any 32-bit CRC, on any CPU.
template <uint32_t kPolynomial>
uint32_t crc_by_tables(const uint8_t* data, size_t size, uint32_t sum = 0) {
  const auto& tables = kCrcTables<kPolynomial>;
  for (sum = ~sum; size >= 8; data += 8, size -= 8) {
    const uint32_t low = little_endian32(data) ^ sum;
    sum = 0;
    for (int i = 0; i < 4; ++i) {
      sum ^= tables[7 - i][low >> 8 * i & 0xFF] ^ tables[3 - i][data[4 + i]];
    }
  }
  for (; size > 0; --size) sum = sum >> 8 ^ tables[0][(sum ^ *data++) & 0xFF];
  return ~sum;
}

}  // namespace batchfeed
