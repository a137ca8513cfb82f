// What the inflater's loops share: the entries of its codes, and the copying of a match.
#pragma once

#include <cstring>

#include "io/deflate.h"

namespace batchfeed {
namespace deflate {

// An entry's low byte counts the bits of its code and of the extra bits after it. The next four
// bits count those of the code alone, then come these flags, and the high half is the value.
// An entry of 0 means that the code is longer than the table's index, or is none.
constexpr uint32_t kLiteral = 0x8000, kMatch = 0x4000, kEndOfBlock = 0x2000;
constexpr size_t kLongestMatch = 258, kPiece = 16;

inline uint64_t little_endian64(const uint8_t* p) {
  return uint64_t{little_endian32(p + 4)} << 32 | little_endian32(p);
}

inline uint32_t bits_of(uint32_t entry) { return entry & 63; }

inline size_t value_of(uint32_t entry, uint64_t bits) {
  return (entry >> 16) + ((bits & ((uint64_t{1} << bits_of(entry)) - 1)) >> (entry >> 8 & 15));
}

// May write up to 2 * kPiece bytes past `stop`.
inline void repeat(uint8_t* to, const uint8_t* stop, size_t distance) {
  const uint8_t* from = to - distance;
  if (distance == 1) {
    for (const uint8_t byte = *from; to < stop; to += 2 * kPiece) std::memset(to, byte, 2 * kPiece);
    return;
  }
  for (; distance < kPiece && to < stop; to += distance, distance *= 2) {
    std::memmove(to, from, kPiece);
  }
  for (; to < stop; to += kPiece, from += kPiece) std::memcpy(to, from, kPiece);
}

}  // namespace deflate

template <int kBits>
uint32_t Inflater::Code<kBits>::entry(uint64_t bits) const {
  if (const uint32_t found = short_entry(bits); __builtin_expect(found != 0, 1)) return found;
  for (int length = 1, rank = 0, shorter = 0; length <= kLongestCode; ++length, bits >>= 1) {
    rank = 2 * rank + static_cast<int>(bits & 1);
    if (rank < counts[length]) return sorted[shorter + rank];
    rank -= counts[length];
    shorter += counts[length];
  }
  return 0;
}

}  // namespace batchfeed
