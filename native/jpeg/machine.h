// A frame's Huffman codes as a state machine, which passes from symbol to symbol, block to block
// and component to component without a branch.
//
// A state is a block of the MCU and the next coefficient in it. It names a table, in which the next
// bits find a move: how many bits to drop, and what to add to the state. A sum past the block's end
// is a state too, which stands for the start of the next block.
#pragma once

#include <array>
#include <cstring>
#include <vector>

#include "jpeg/frame.h"

namespace batchfeed::jpeg {

// A block's states: 0 to 63 lie within it, 64 follows its last coefficient, the next 16 are reached
// only by a run that is too long, and the next 63 by the symbol that ends a block early. A word
// that is too long for a table nearly always begins with kOnes ones. It takes two moves, of which
// the first drops those and adds kInWord to the state.
constexpr unsigned kEndOfBlock = 80, kInWord = 144, kStatesPerBlock = kInWord + kCoefficients;
constexpr int kOnes = 6;
constexpr size_t kStates = size_t{kMaxBlocks} * kStatesPerBlock;

// The 57 or more bits from `position` on, the first of them highest.
inline uint64_t bits_at(const uint8_t* data, uint32_t position) {
  uint64_t word = 0;
  std::memcpy(&word, data + position / 8, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  word = __builtin_bswap64(word);
#endif
  return word << (position % 8);
}

// One symbol with its value. Its length is 0 if the bits are no code.
struct Symbol {
  int length, step, value;
};

// A Huffman code, read one symbol at a time. This is for what the tables leave out.
class Code {
 public:
  struct Word {
    uint16_t bits;
    uint8_t length, size, step;  // `size` bits of value follow it
  };

  void define(const uint8_t* definition, bool ac);
  Symbol read(uint64_t bits) const;

  std::vector<Word> words;  // shortest first

 private:
  std::array<uint32_t, 16> ends_{};  // the first 16-bit number after the words of each length
  std::array<int, 16> bases_{};      // from a word's bits to its place in `words`
};

// There are two kinds of move. Each gives the index widths of its four tables, the most
// coefficients that may come before its last symbol's, and how many moves share one load of 57
// bits. A length of 0 leaves the symbol to `Code`.

// Passes symbols without their values.
struct Skip {
  static constexpr int kFirstBits = 9, kBits = 11, kLastBits = 9, kRestBits = 10, kMaxLead = 8;
  static constexpr int kPerLoad = 3, kMaxLength = (57 - kBits) / (kPerLoad - 1);
  static constexpr int kStepShift = 20;

  int length() const { return static_cast<int>(packed % (1 << kStepShift)); }
  int step() const { return static_cast<int>(packed >> kStepShift); }

  uint32_t packed;  // so that one addition moves both a position and a state
};

// Reads up to three symbols.
struct alignas(8) Read {
  static constexpr int kFirstBits = 9, kBits = 10, kLastBits = 8, kRestBits = 11, kMaxLead = 2;
  static constexpr int kPerLoad = 3, kMaxLength = 56 / kPerLoad;

  uint8_t length, step;
  int16_t bias;  // the move's bits as a number, plus this, are the last symbol's value
  std::array<int16_t, kMaxLead> lead;
};

constexpr int kSpareMoves = 8;

template <class Move>
class Machine {
 public:
  // `codes` has each component's DC and AC code.
  void build(const Frame& frame, const std::array<Code, 2>* const* codes);

  // For each state: its table, the shift that leaves the table's index, and the state within a
  // block that it stands for.
  std::array<const Move*, kStates> table;
  std::array<uint8_t, kStates> shift;
  std::array<uint16_t, kStates> settled;
  // What settling adds to a SkipLane's `place` or a ReadLane's `cursor`.
  std::array<int64_t, kStates> advance;

 private:
  struct Tables {
    std::array<Move, 1 << Move::kFirstBits> first;  // from the DC on
    std::array<Move, 1 << Move::kBits> middle;
    std::array<Move, 1 << Move::kLastBits> last;  // single symbols, where any may end the block
    std::array<Move, 1 << Move::kRestBits> rest;  // of a long word
    std::array<Move, kSpareMoves> spare;
  };
  void link(const Frame& frame, const std::array<int, kMaxComponents>& owners);

  std::array<Tables, kMaxComponents> tables_;
  std::array<Move, 2> none_{};
  std::array<int, 3> layout_{};  // what the states were linked for
};

}  // namespace batchfeed::jpeg
