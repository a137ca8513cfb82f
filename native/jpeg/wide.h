// Entropy decoding in 32 lanes at once, for AVX-512 with VBMI2: all Huffman tables lie in
// registers, and a step takes one symbol from each lane.
#pragma once

#include "jpeg/machine.h"

namespace batchfeed::jpeg {

#ifdef __x86_64__
constexpr bool kHasWideLanes = true;
#else
constexpr bool kHasWideLanes = false;
#endif

// Long codes begin with many ones. So the number of leading ones names a group of words, and the
// few bits after them an entry in it.
struct alignas(64) WideCodes {
  static constexpr int kEntries = 256, kGroups = 16;       // in all, and in each code
  static constexpr uint8_t kEnds = 0x40, kLeftOut = 0x80;  // the block; to `Code`
  static constexpr uint16_t kLumaDc = 0x100;               // the next two bits are the chromas'

  // Both chromas must have the same codes.
  void build(const Frame& frame, const std::array<Code, 2>* const* codes);

  std::array<uint16_t, 4 * kGroups> groups;  // a shift, and in the high byte the entries' base
  std::array<uint8_t, kEntries> lengths;     // of a word with its value, and those flags
  std::array<uint8_t, kEntries> symbols;     // 16 * the value's size + the zeros before it
  std::array<uint16_t, 32> dc, next_dc, ac;  // each block's first groups, for several MCUs
};

// A coefficient, and its place among those from the lane's first MCU on.
struct Token {
  uint16_t slot;
  int16_t value;
};

struct alignas(64) WideLanes {
  static constexpr int kCount = 32, kSteps = 16;  // in a round
  static constexpr int kMaxBlocks = 1023;         // that slots can number
  using Set = uint32_t;                           // a bit for each lane

  uint32_t& position(int lane) { return positions[lane % 2][lane / 2]; }
  uint32_t& limit(int lane) { return limits[lane % 2][lane / 2]; }

  std::array<std::array<uint32_t, kCount / 2>, 2> positions{}, limits{};  // in bits
  std::array<uint16_t, kCount> slots{}, ends{};
  std::array<std::array<uint16_t, kCount>, kMaxComponents> sums{};  // of the DCs
  std::array<Token*, kCount> tokens{};                              // with room for kSteps more
};

// Each runs a round, and returns the lanes that are finished or stuck at a symbol.

// Adds up `sums`. A lane is finished at or past its limit, which must lie 32 bits before the end.
WideLanes::Set walk_round(const WideCodes& codes, const uint8_t* data, WideLanes& lanes);
// Appends `tokens`. A lane is finished at its slot in `ends`, and does not pass its limit.
WideLanes::Set read_round(const WideCodes& codes, const uint8_t* data, WideLanes& lanes);

}  // namespace batchfeed::jpeg
