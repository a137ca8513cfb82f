// The entropy decoder for JPEGs with one Huffman-coded scan, which nearly all photos are.
//
// libjpeg-turbo spends four fifths of its time here, mostly on mispredicted branches. This decoder
// has one unpredictable branch for each block, takes two symbols with most look-ups, and only
// counts its way through blocks that are not wanted.
#pragma once

#include <array>
#include <vector>

#include "base/bytes.h"

namespace batchfeed::jpeg {

// A table as the file defines it: `counts[n]` codes of n bits, for the symbols in order.
// It must have been checked not to hold more codes than fit.
struct CodeSpecification {
  const uint8_t* counts;
  const uint8_t* symbols;
};

// Finds a code by trying each length in turn. The fast tables fall back on it for long codes.
class Code {
 public:
  struct Match {
    int length;  // 0 if there is no such code
    int symbol;
  };

  void define(const CodeSpecification& specification);

  // The code at the top of `bits`, which is known to have at least `length` bits.
  Match find(uint64_t bits, int length) const;

  // Calls `visit(first, count, match)` for each code of at most `width` bits, with the run of
  // `width`-bit numbers that start with it.
  template <class Visit>
  void for_each(int width, Visit visit) const {
    for (int length = 1; length <= width; ++length) {
      const int spare = width - length;
      for (int code = end_[length - 1] * 2; code < end_[length]; ++code) {
        visit(code << spare, 1 << spare, Match{length, symbols_[code + base_[length]]});
      }
    }
  }

 private:
  std::array<int, 17> end_{};   // the first number after the codes of each length
  std::array<int, 17> base_{};  // from a code to its symbol's position
  const uint8_t* symbols_ = nullptr;
};

struct DcTable {
  static constexpr int kBits = 8;
  struct Entry {
    uint8_t length, size;  // of code and value together (0 if the code is long); of the value
  };

  void build(const CodeSpecification& specification);

  Code code;
  std::array<Entry, 1 << kBits> entries;
};

struct AcTable {
  static constexpr int kBits = 11;
  static constexpr int kEndOfBlock = 64, kLongCode = 128;  // as steps

  // The last symbol whose code lies within kBits, and a leading one if that fits before it, value
  // and all. Without a leading symbol, the entry has a harmless one: a zero at the next place.
  struct alignas(8) Entry {
    uint8_t length;       // in bits, of both
    uint8_t step;         // coefficients that both move on
    uint8_t size;         // bits of the last symbol's value, which come last
    uint8_t lead_step;    // where the leading value goes
    uint8_t lead_length;  // what counts if the leading symbol ends the block
    int16_t lead_value;
  };

  static Entry single(Code::Match match);
  void build(const CodeSpecification& specification);

  Code code;
  std::array<Entry, 1 << kBits> entries;
};

// A scan's bits, and how far they have been decoded.
class Scan {
 public:
  static constexpr int kMaxBlocks = 10, kMaxTables = 4, kMaxComponents = 4;

  struct Block {
    int component;
    const DcTable* dc;
    const AcTable* ac;
  };

  enum class Status : uint8_t { good, bad_code, out_of_data };

  // Takes the bytes after the scan's header. Returns false if their restart markers are not in
  // sequence, which is left to libjpeg to judge.
  bool open(const uint8_t* data, size_t size, int restart_interval);

  // Decodes MCU `number` into `coefficients`, which must be zeroed. Numbers must rise.
  Status decode(size_t number, int16_t (*const* coefficients)[64]);

  // Walks all `mcus` and notes entry points in `table`, which gets at most `budget` bytes: the
  // spacing in MCUs (32 bits), then for each multiple of it the bit position (32) and the DC
  // predictions (16 each), all little-endian. It stays empty if not one entry fits.
  Status survey(size_t mcus, size_t budget, std::vector<uint8_t>& table);

  // Lets `decode` jump ahead by such a table. Call it after `open`.
  void use(const Bytes& table) { entries_ = table; }

  bool ends_with_marker() const { return ends_with_marker_; }

  // The MCU's layout, to be set by the caller.
  std::array<Block, kMaxBlocks> blocks{};
  int block_count = 0;
  std::array<DcTable, kMaxTables> dc_tables;
  std::array<AcTable, kMaxTables> ac_tables;

 private:
  Status next(int16_t (*const* coefficients)[64]);
  void jump_towards(size_t number);
  int components() const { return blocks[block_count - 1].component + 1; }
  size_t entry_size() const { return 4 + 2 * static_cast<size_t>(components()); }

  Bytes entries_;
  Scratch memory_;
  const uint8_t* data_ = nullptr;  // without stuffed bytes and markers
  std::vector<size_t> ends_;       // of the restart intervals, in bytes
  bool ends_with_marker_ = false;
  int restart_interval_ = 0;

  size_t next_ = 0;  // MCU
  size_t interval_ = 0;
  int until_restart_ = 0;
  size_t position_ = 0;  // in bits
  std::array<uint32_t, kMaxComponents> predictions_{};
};

}  // namespace batchfeed::jpeg
