#include "records/crc32c.h"

#include <array>
#include <cstring>

#include "cpu/cpu.h"
#include "io/checksums.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#endif

namespace batchfeed {
namespace {

constexpr uint32_t kCastagnoli = 0x82F63B78;

#if defined(__x86_64__)
constexpr size_t kLane = 96;

// Table k advances byte k of a sum over `kLane` zeros.
constexpr auto kSkips = [] {
  std::array<std::array<uint32_t, 256>, 4> tables{};
  for (int bit = 0; bit < 32; ++bit) {
    uint32_t sum = 1U << bit;
    for (size_t i = 0; i < kLane; ++i) sum = sum >> 8 ^ kCrcTables<kCastagnoli>[0][sum & 0xFF];
    for (uint32_t byte = 0; byte < 256; ++byte) {
      if ((byte >> bit % 8 & 1) != 0) tables[bit / 8][byte] ^= sum;
    }
  }
  return tables;
}();

uint64_t skip_lane(uint64_t sum) {
  return kSkips[0][sum & 0xFF] ^ kSkips[1][sum >> 8 & 0xFF] ^ kSkips[2][sum >> 16 & 0xFF] ^
         kSkips[3][sum >> 24];
}

__attribute__((target("sse4.2"))) uint64_t add_word(uint64_t sum, const uint8_t* data) {
  uint64_t word = 0;
  std::memcpy(&word, data, 8);
  return _mm_crc32_u64(sum, word);
}

__attribute__((target("sse4.2"))) uint32_t sse_crc32c(const uint8_t* data, size_t size) {
  uint64_t sum = 0xFFFFFFFF;
  // The instruction takes three cycles, but one can begin in each. So three lanes run side by side.
  for (; size >= 3 * kLane; data += 3 * kLane, size -= 3 * kLane) {
    uint64_t second = 0, third = 0;
    for (size_t at = 0; at < kLane; at += 8) {
      sum = add_word(sum, data + at);
      second = add_word(second, data + kLane + at);
      third = add_word(third, data + 2 * kLane + at);
    }
    sum = skip_lane(skip_lane(sum) ^ second) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) sum = add_word(sum, data);
  for (; size > 0; --size) sum = _mm_crc32_u8(static_cast<uint32_t>(sum), *data++);
  return ~static_cast<uint32_t>(sum);
}
#endif

}  // namespace

uint32_t portable_crc32c(const uint8_t* data, size_t size) {
  return crc_by_tables<kCastagnoli>(data, size);
}

uint32_t crc32c(const uint8_t* data, size_t size) {
#if defined(__x86_64__)
  if (cpu::features().sse42) return sse_crc32c(data, size);
#endif
  return portable_crc32c(data, size);
}

}  // namespace batchfeed
