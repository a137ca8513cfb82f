// The decoder of DEFLATE (RFC 1951), and of zlib's frame around it (RFC 1950).
#pragma once

#include <array>

#include "base/bytes.h"

namespace batchfeed {

// Turns the bits of `input` into bytes at `next`. Between calls of `run`, the caller may move both.
class Inflater {
 public:
  enum class Status : uint8_t { between_blocks, ended, needs_room, needs_input, corrupt };

  // Goes on to the end of a block, or until something stops it.
  Status run();

  // Goes on past the ends of blocks.
  Status run_to_end();

  // Makes `bit` the start of a block.
  void reset() { left_ = 0, block_ = Block::none; }

  const uint8_t* input = nullptr;
  size_t input_size = 0, bit = 0;
  // Matches may reach back to `history`. Any byte before `end` may be written.
  uint8_t *history = nullptr, *next = nullptr, *end = nullptr;

 private:
  enum class Block : uint8_t { none, stored, coded };
  enum class Alphabet : uint8_t { literals, distances, lengths };
  static constexpr int kLongestCode = 15, kMostSymbols = 288;

  // A canonical Huffman code. It gives entries, which deflate_symbols.h describes.
  template <int kBits>
  struct Code {
    bool assign(const uint8_t* lengths, int symbols, Alphabet alphabet);
    uint32_t short_entry(uint64_t bits) const { return table[bits % (1 << kBits)]; }
    uint32_t entry(uint64_t bits) const;

    std::array<uint32_t, 1 << kBits> table;
    std::array<uint8_t, 1 << kBits> widths;     // the entries' low bytes, which load a cycle sooner
    std::array<uint32_t, kMostSymbols> sorted;  // by their codes
    std::array<uint16_t, kLongestCode + 1> counts;
  };

  uint64_t peek() const;
  uint32_t take(int count);
  bool read_header();
  bool read_codes();
  Status copy_stored();
  Status decode();
  static void decode_quickly(Inflater* self);

  // deflate_lanes.cpp
  class Lanes;
  void decode_in_lanes();

  Block block_ = Block::none;
  bool is_last_ = false;
  size_t left_ = 0, distance_ = 0;  // of a stored block, or of a match that found no room
  Code<11> literals_;
  Code<9> distances_;
};

bool is_zlib_header(const uint8_t* two_bytes);

// Inflates a zlib stream into `room` bytes at `to`, and checks its sum if it has ended.
struct Inflated {
  Inflater::Status status;
  size_t size;
};
Inflated inflate_zlib(const uint8_t* data, size_t size, uint8_t* to, size_t room);

}  // namespace batchfeed
