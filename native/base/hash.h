// Counter-based randomness. Every seed's stream depends on these functions: they never change.
#pragma once

#include <cstdint>

namespace batchfeed {

// The SplitMix64 finaliser.
inline uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// A new key from a key and a number. The two play different parts: fold(a, b) != fold(b, a).
inline uint64_t fold(uint64_t key, uint64_t value) {
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15ULL;
  return scramble(scramble(key + kGolden) + (value + 1) * kGolden);
}

// A key as a number in [0, 1).
inline double unit_interval(uint64_t key) { return static_cast<double>(key >> 11) * 0x1p-53; }

// A keyed bijection of [0, size) that needs no table: a Feistel network over the next power of
// four, applied again until the result is in range.
class Permutation {
 public:
  explicit Permutation(uint64_t size) : size_(size) {
    while (half_bits_ < 32 && (uint64_t{1} << (2 * half_bits_)) < size) ++half_bits_;
  }

  uint64_t operator()(uint64_t key, uint64_t position) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    do {
      uint64_t left = position >> half_bits_;
      uint64_t right = position & mask;
      for (uint64_t round = 0; round < kRounds; ++round) {
        const uint64_t mixed = left ^ (fold(key, right * kRounds + round) & mask);
        left = right;
        right = mixed;
      }
      position = left << half_bits_ | right;
    } while (position >= size_);
    return position;
  }

 private:
  static constexpr uint64_t kRounds = 8;
  uint64_t size_;
  unsigned half_bits_ = 3;  // a narrower network orders tiny sets unevenly
};

}  // namespace batchfeed
