// Decodes blocks from the Huffman codes of a sequential or progressive scan.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "jpeg/coefficients.h"
#include "jpeg/machine.h"
#include "kernels/kernels.h"

namespace batchfeed::jpeg {

constexpr int kLast = kCoefficients - 1;

[[noreturn]] inline void truncated() { throw BadSample("the JPEG is truncated"); }

inline void expect(bool condition, const char* cause = "its headers make no sense") {
  if (!condition) damaged(cause);
}

// A Huffman code that gives its symbols as they are, since each kind of scan has its own reading.
class SymbolCode {
 public:
  void define(const uint8_t* counts, int most) {
    expect(counts != nullptr, "it lacks a Huffman table");
    symbols_ = counts + 16;
    uint32_t code = 0;  // in 16 bits
    for (int length = 1, index = 0; length <= 16; ++length) {
      bases_[length] = index - static_cast<int>(code >> (16 - length));
      for (int i = 0; i < counts[length - 1]; ++i, ++index, code += 1 << (16 - length)) {
        expect(code + (1 << (16 - length)) < 1 << 16 && symbols_[index] <= most);
        if (length > kBits) continue;
        std::fill_n(&table_[code >> (16 - kBits)], 1 << (kBits - length),
                    symbols_[index] << 8 | length);
      }
      ends_[length] = code;
    }
    std::fill(table_.begin() + (ends_[kBits] >> (16 - kBits)), table_.end(), 0);
  }

  // The symbol, and in the low byte its length; 0 if the bits are no code.
  unsigned at(uint64_t bits) const {
    if (const unsigned found = table_[bits >> (64 - kBits)]) return found;
    for (int length = kBits + 1; length <= 16; ++length) {
      if (bits >> 48 >= ends_[length]) continue;
      return symbols_[bases_[length] + static_cast<int>(bits >> (64 - length))] << 8 | length;
    }
    return 0;
  }

 private:
  static constexpr int kBits = 9;
  std::array<uint16_t, 1 << kBits> table_;
  std::array<uint32_t, 17> ends_;
  std::array<int, 17> bases_;
  const uint8_t* symbols_;
};

// Decodes the blocks of a scan from one restart to the next.
struct BlockReader {
  const uint8_t* data;
  size_t position, end;  // in bits
  bool ends_file;
  int first, last, shift;  // the scan's coefficients, and the bits that it leaves out
  unsigned empty_blocks = 0;
  uint64_t bits = 0;  // what follows the last symbol

  [[noreturn]] void fail() const {
    if (ends_file) truncated();
    damaged(position > end ? "its data ends early" : "it has a bad Huffman code");
  }

  void load() { bits = bits_at(data + position / 8, position % 8); }

  uint64_t take(int count) {
    const uint64_t value = bits >> 1 >> (63 - count);
    bits <<= count;
    position += count;
    return value;
  }

  int symbol(const SymbolCode& code) {
    load();
    const unsigned found = code.at(bits);
    if (found == 0) fail();
    take(static_cast<int>(found & 63));
    return static_cast<int>(found >> 8);
  }

  unsigned signed_value(int size) {
    const auto negative = static_cast<unsigned>(static_cast<int64_t>(~bits) >> 63);
    return take(size) - (negative & ((1U << size) - 1));
  }

  void dc(const SymbolCode& code, unsigned& prediction, int16_t* block) {
    prediction += signed_value(symbol(code));
    block[0] = static_cast<int16_t>(prediction << shift);
  }

  void refine_dc(int16_t* block) {
    load();
    block[0] = static_cast<int16_t>(block[0] | take(1) << shift);
  }

  // Only in a progressive scan does the end of a block count the empty ones after it.
  void ac(const SymbolCode& code, bool progressive, int16_t* block, uint64_t& nonzero) {
    if (empty_blocks > 0) {
      --empty_blocks;
      return;
    }
    uint64_t found = 0;
    for (int k = std::max(first, 1); k <= last; ++k) {
      const int both = symbol(code), run = both >> 4, size = both & 15;
      k += run;
      if (size != 0) {
        const int place = std::min(k, kLast);  // as in libjpeg
        block[place] = static_cast<int16_t>(signed_value(size) << shift);
        found |= uint64_t{1} << place;
      } else if (run != 15) {
        if (progressive) empty_blocks = (1U << run) + take(run) - 1;
        break;
      }
    }
    nonzero |= found;
  }

  // Runs count only coefficients that are still zero. Each of the others that a run passes has a
  // bit after the symbol; those bits are collected, and added at the end.
  void refine_ac(const SymbolCode& code, int16_t* block, uint64_t& nonzero) {
    const uint64_t band = (~uint64_t{0} << first) & (~uint64_t{0} >> (kLast - last));
    const uint64_t old = nonzero & band;
    const int unit = 1 << shift;
    uint64_t zeros = band & ~old, corrections = 0, found = 0;
    const auto collect = [&](int count) {
      if (count > 32) {
        corrections = corrections << 32 | take(32);
        count -= 32;
        load();
      }
      corrections = corrections << count | take(count);
    };
    int k = first;
    while (empty_blocks == 0 && k <= last) {
      const int both = symbol(code), run = both >> 4, size = both & 15;
      if (size == 0 && run != 15) {
        empty_blocks = (1U << run) + take(run);
        break;
      }
      const int negative = 1 - static_cast<int>(take(size));
      for (int i = 0; i < run; ++i) zeros &= zeros - 1;
      if (size > 1 || zeros == 0) fail();
      const int place = __builtin_ctzll(zeros);
      zeros &= zeros - 1;
      collect(place - k - run);
      block[place] = static_cast<int16_t>((size - 2 * size * negative) * unit);
      found |= static_cast<uint64_t>(size) << place;
      k = place + 1;
    }
    if (empty_blocks > 0) {
      --empty_blocks;
      if (old == 0 && found == 0) return;
      load();
      collect(__builtin_popcountll(old >> k));
    }
    nonzero |= found;
    for (uint64_t rest = old; corrections != 0; corrections >>= 1) {
      const int place = kLast - __builtin_clzll(rest);
      rest ^= uint64_t{1} << place;
      const int step = static_cast<int>(corrections & 1) * unit, sign = block[place] >> 15;
      block[place] = static_cast<int16_t>(block[place] + ((step ^ sign) - sign));
    }
  }
};

}  // namespace batchfeed::jpeg
