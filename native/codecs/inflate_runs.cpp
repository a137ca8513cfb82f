// The format is that of RFC 1950 and RFC 1951.
#include "codecs/inflate_runs.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/bytes.h"
#include "cpu/cpu.h"

namespace batchfeed {
namespace {

constexpr int kLongestCode = 15, kEndOfBlock = 256, kLiterals = 288, kDistances = 32;

// Past the end it gives zeros, and is `spent`.
class Bits {
 public:
  Bits(const uint8_t* data, size_t size) : data_(data), size_(size) {}

  bool spent() const { return at_ > 8 * size_; }
  void align() { at_ = (at_ + 7) / 8 * 8; }

  int next() {
    const size_t at = at_++;
    return at < 8 * size_ ? data_[at / 8] >> (at % 8) & 1 : 0;
  }

  int take(int count) {
    int value = 0;
    for (int i = 0; i < count; ++i) value |= next() << i;
    return value;
  }

 private:
  const uint8_t* data_;
  size_t size_, at_ = 0;
};

// A canonical Huffman code.
class Code {
 public:
  // False if the lengths ask for more codes than there are.
  bool assign(const uint8_t* lengths, int symbols) {
    counts_.fill(0);
    for (int symbol = 0; symbol < symbols; ++symbol) ++counts_[lengths[symbol]];
    std::array<int, kLongestCode + 2> starts{};
    for (int length = 1, unused = 1; length <= kLongestCode; ++length) {
      unused = 2 * unused - counts_[length];
      if (unused < 0) return false;
      starts[length + 1] = starts[length] + counts_[length];
    }
    for (int symbol = 0; symbol < symbols; ++symbol) {
      if (lengths[symbol] != 0) sorted_[starts[lengths[symbol]]++] = symbol;
    }
    return true;
  }

  // The next symbol, or -1 if the bits are no code.
  int read(Bits& bits) const {
    for (int length = 1, rank = 0, shorter = 0; length <= kLongestCode; ++length) {
      rank = 2 * rank + bits.next();
      if (rank < counts_[length]) return sorted_[shorter + rank];
      rank -= counts_[length];
      shorter += counts_[length];
    }
    return -1;
  }

 private:
  std::array<int, kLongestCode + 1> counts_{};
  std::array<int, kLiterals> sorted_{};
};

// Adler-32. A run of one byte is added at once, where zlib's would take longer than inflating it.
class Adler {
 public:
  void add_run(uint64_t byte, uint64_t length) {
    add(length, byte * length, byte * length * (length + 1) / 2);
  }

  void add_bytes(const uint8_t* data, size_t size) {
    for (size_t at = 0; at < size; at += kPiece) {
      const int length = static_cast<int>(std::min(kPiece, size - at));
      const auto [plain, weighted] = cpu::vectorised<sums>(data + at, length);
      add(length, plain, weighted);
    }
  }

  uint32_t sum() const { return (high_ % kModulus) << 16 | low_ % kModulus; }

 private:
  static constexpr size_t kPiece = 2048;  // its weighted sum fits 31 bits
  static constexpr uint64_t kModulus = 65521;

  static std::pair<int32_t, int32_t> sums(const uint8_t* data, int length) {
    int32_t plain = 0, weighted = 0;
    auto weight = static_cast<int16_t>(length);
    for (int i = 0; i < length; ++i, --weight) {
      plain += data[i];
      weighted += static_cast<int16_t>(data[i]) * weight;
    }
    return {plain, weighted};
  }

  void add(uint64_t length, uint64_t plain, uint64_t weighted) {
    high_ += length * low_ + weighted;
    low_ += plain;
    if (high_ >> 48 != 0) {
      high_ %= kModulus;
      low_ %= kModulus;
    }
  }

  uint64_t low_ = 1, high_ = 0;
};

class Inflater {
 public:
  Inflater(Bits bits, uint8_t* out, size_t size) : bits_(bits), out_(out), size_(size) {}

  bool run() {
    for (bool last = false; !last;) {
      last = bits_.next() != 0;
      const int type = bits_.take(2);
      const bool has_codes = (type == 1 && fixed_codes()) || (type == 2 && own_codes());
      if (!(type == 0 ? stored() : has_codes && symbols()) || bits_.spent()) return false;
    }
    adler_.add_bytes(out_ + summed_, at_ - summed_);
    bits_.align();
    uint32_t stated = 0;
    for (int i = 0; i < 4; ++i) stated = stated << 8 | bits_.take(8);
    return at_ == size_ && !bits_.spent() && stated == adler_.sum();
  }

 private:
  bool stored() {
    bits_.align();
    const size_t count = bits_.take(16);
    if ((count ^ bits_.take(16)) != 0xFFFF || count > size_ - at_) return false;
    for (size_t i = 0; i < count; ++i) out_[at_++] = bits_.take(8);
    return true;
  }

  bool fixed_codes() {
    std::array<uint8_t, kLiterals> lengths{};
    lengths.fill(5);
    if (!distances_.assign(lengths.data(), kDistances)) return false;
    for (int s = 0; s < kLiterals; ++s) lengths[s] = s < 144 || s >= 280 ? 8 : s < 256 ? 9 : 7;
    return literals_.assign(lengths.data(), kLiterals);
  }

  bool own_codes() {
    constexpr std::array<uint8_t, 19> kOrder{16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                             11, 4,  12, 3, 13, 2, 14, 1, 15};
    const int literals = 257 + bits_.take(5);
    const int total = literals + 1 + bits_.take(5);
    std::array<uint8_t, kLiterals + kDistances> lengths{};
    for (int i = 0, given = 4 + bits_.take(4); i < given; ++i) lengths[kOrder[i]] = bits_.take(3);
    Code of_lengths;
    if (!of_lengths.assign(lengths.data(), kOrder.size())) return false;
    for (int at = 0; at < total;) {
      const int symbol = of_lengths.read(bits_);
      if (symbol < 0 || (symbol == 16 && at == 0)) return false;
      const int count = symbol < 16    ? 1
                        : symbol == 18 ? 11 + bits_.take(7)
                                       : 3 + bits_.take(symbol - 14);
      if (count > total - at) return false;
      const uint8_t length = symbol < 16 ? symbol : symbol == 16 ? lengths[at - 1] : 0;
      std::fill_n(&lengths[at], count, length);
      at += count;
    }
    return literals_.assign(lengths.data(), literals) &&
           distances_.assign(&lengths[literals], total - literals);
  }

  // Lengths and distances come in groups of 2^`log_group` symbols, each with one more extra bit.
  size_t widened(int symbol, int log_group) {
    const int group = 1 << log_group, extra = symbol / group - 1;
    return extra <= 0 ? symbol : ((group + symbol % group) << extra) + bits_.take(extra);
  }

  bool symbols() {
    for (int symbol = 0; (symbol = literals_.read(bits_)) != kEndOfBlock;) {
      if (symbol < 0 || symbol > 285 || at_ == size_ || bits_.spent()) return false;
      if (symbol < kEndOfBlock) {
        out_[at_++] = symbol;
        continue;
      }
      const size_t length = symbol == 285 ? 258 : 3 + widened(symbol - 257, 2);
      const int far = distances_.read(bits_);
      if (far < 0 || far > 29) return false;
      const size_t distance = 1 + widened(far, 1);
      if (distance > at_ || length > size_ - at_) return false;
      repeat(distance, length);
    }
    return true;
  }

  void repeat(size_t distance, size_t length) {
    const uint8_t* from = out_ + at_ - distance;
    uint8_t* to = out_ + at_;
    at_ += length;
    if (distance == 1) {
      std::memset(to, *from, length);
      adler_.add_bytes(out_ + summed_, at_ - length - summed_);
      adler_.add_run(*from, length);
      summed_ = at_;
      return;
    }
    while (to < out_ + at_) {  // what has been written is copied along, so the pieces double
      const size_t piece = std::min(to - from, out_ + at_ - to);
      std::memcpy(to, from, piece);
      to += piece;
    }
  }

  Bits bits_;
  uint8_t* out_;
  size_t size_, at_ = 0, summed_ = 0;
  Adler adler_;
  Code literals_, distances_;
};

}  // namespace

bool inflate_runs(const uint8_t* in, size_t in_size, uint8_t* out, size_t out_size) {
  constexpr int kDeflate = 8, kHasDictionary = 0x20;
  constexpr size_t kHeader = 2, kSum = 4;
  if (in_size < kHeader + kSum || in[0] % 16 != kDeflate || (in[1] & kHasDictionary) != 0 ||
      big_endian16(in) % 31 != 0) {
    return false;
  }
  return Inflater({in + kHeader, in_size - kHeader}, out, out_size).run();
}

}  // namespace batchfeed
