#include "records/crc32c.h"

#include <array>
#include <cstring>

#include "base/bytes.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#endif

namespace batchfeed {
namespace {

// Table k advances the sum over a byte and k zeros.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t sum = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) sum = sum >> 1 ^ (sum & 1 ? 0x82F63B78 : 0);
      table[byte] = sum;
    }
  }
  return tables;
}();

#if defined(__x86_64__)
__attribute__((target("sse4.2"))) uint32_t sse_crc32c(const uint8_t* data, size_t size) {
  uint64_t sum = 0xFFFFFFFF;
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word = 0;
    std::memcpy(&word, data, 8);
    sum = _mm_crc32_u64(sum, word);
  }
  for (; size > 0; --size) sum = _mm_crc32_u8(static_cast<uint32_t>(sum), *data++);
  return ~static_cast<uint32_t>(sum);
}
#endif

}  // namespace

uint32_t portable_crc32c(const uint8_t* data, size_t size) {
  uint32_t sum = 0xFFFFFFFF;
  for (; size >= 8; data += 8, size -= 8) {
    const uint32_t low = little_endian32(data) ^ sum;
    sum = 0;
    for (int i = 0; i < 4; ++i) {
      sum ^= kTables[7 - i][low >> 8 * i & 0xFF] ^ kTables[3 - i][data[4 + i]];
    }
  }
  for (; size > 0; --size) sum = sum >> 8 ^ kTables[0][(sum ^ *data++) & 0xFF];
  return ~sum;
}

uint32_t crc32c(const uint8_t* data, size_t size) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("sse4.2")) return sse_crc32c(data, size);
#endif
  return portable_crc32c(data, size);
}

}  // namespace batchfeed
