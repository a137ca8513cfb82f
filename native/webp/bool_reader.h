// VP8's arithmetic decoder (RFC 6386, section 7).
#pragma once

#include "base/bytes.h"
#include "kernels/vectors.h"

namespace batchfeed::webp {

class BoolReader {
 public:
  BoolReader() = default;
  BoolReader(const uint8_t* data, size_t size) : data_(data), size_(size) {}

  // One decision: `no` or `yes`, without a branch. Byte 6 of `chance` is that of `no`, in 256ths.
  // Its lowest five bytes may hold anything, as they vanish in the rounding.
  BATCHFEED_INLINE uint64_t choose(uint64_t chance, uint64_t no, uint64_t yes) {
    // The range is scaled back up to 128 or more before a decision, not after it, so that the
    // multiplication need not wait for the shift.
    const uint64_t product = range_ * chance, shift = __builtin_clzll(range_) - 56;
    value_ <<= shift;
    spare_ -= shift;
    if (__builtin_expect(spare_ < 0, 0)) fill();
    const uint64_t split = (product << shift) + (kOne - chance);
    const uint64_t rest = (range_ << shift) - split / kOne, bound = split & -kOne;
    range_ = split / kOne;
#ifdef __x86_64__  // where compilers would branch
    asm("mov %[value], %[before]\n sub %[bound], %[value]\n cmovae %[rest], %[range]\n"
        "cmovae %[yes], %[no]\n cmovb %[before], %[value]"
        : [before] "=&r"(chance), [value] "+&r"(value_), [range] "+&r"(range_), [no] "+&r"(no)
        : [bound] "r"(bound), [rest] "r"(rest), [yes] "r"(yes)
        : "cc");
    return no;
#else
    const uint64_t mask = -uint64_t{value_ >= bound};
    range_ ^= (range_ ^ rest) & mask;
    value_ -= bound & mask;
    return no ^ ((no ^ yes) & mask);
#endif
  }

  BATCHFEED_INLINE bool read(uint8_t chance = 128) { return choose(uint64_t{chance} << 48, 0, 1); }

  int number(int bits) {
    int value = 0;
    while (bits-- > 0) value = 2 * value + read();
    return value;
  }

  int optional_signed(int bits) {
    if (!read()) return 0;
    const int magnitude = number(bits);
    return read() ? -magnitude : magnitude;
  }

  // Takes in as many bytes as fit, and zeros past the end. `choose` does so when it must, at the
  // price of a mispredicted branch.
  BATCHFEED_INLINE void fill() {
    uint64_t word = 0;
    if (__builtin_expect(taken_ + 8 <= size_, 1)) {
      std::memcpy(&word, data_ + taken_, 8);
      if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
    } else {
      for (size_t i = taken_; i < taken_ + 8; ++i) word = word << 8 | (i < size_ ? data_[i] : 0);
    }
    const int64_t held = spare_ + 8;
    value_ |= word >> held;
    taken_ += (63 - held) >> 3;
    spare_ = (held | 56) - 8;
  }

  // Whether a decision has rested on bits past the end, or there are none at all.
  bool overran() const { return 8 * taken_ - spare_ > 8 * size_; }

 private:
  static constexpr uint64_t kOne = uint64_t{1} << 56;  // of the range, on the scale of the value

  const uint8_t* data_ = nullptr;
  size_t size_ = 0, taken_ = 0;
  uint64_t value_ = 0, range_ = 255;
  int64_t spare_ = -8;  // bits that have been taken, below the value's top byte
};

}  // namespace batchfeed::webp
