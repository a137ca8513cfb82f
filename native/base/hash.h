// Counter-based randomness. Every seed's stream depends on these functions: they never change.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace batchfeed {

// The SplitMix64 finaliser.
inline uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// The two halves of `fold`, for a key that is folded many times.
constexpr uint64_t kGolden = 0x9E3779B97F4A7C15ULL;
inline uint64_t prepare(uint64_t key) { return scramble(key + kGolden); }
inline uint64_t fold_prepared(uint64_t prepared, uint64_t value) {
  return scramble(prepared + (value + 1) * kGolden);
}

// A new key from a key and a number. The two play different parts: fold(a, b) != fold(b, a).
inline uint64_t fold(uint64_t key, uint64_t value) { return fold_prepared(prepare(key), value); }

// A key as a number in [0, 1).
inline double unit_interval(uint64_t key) { return static_cast<double>(key >> 11) * 0x1p-53; }

// A keyed bijection of [0, size) that needs no table: a Feistel network over the next power of
// four, applied again until the result is in range.
class Permutation {
 public:
  explicit Permutation(uint64_t size) : size_(size) {
    while (half_bits_ < 32 && (uint64_t{1} << (2 * half_bits_)) < size) ++half_bits_;
  }

  // Replaces each position by its image under the key beside it.
  void apply(const uint64_t* keys, uint64_t* positions, size_t count) const {
    std::vector<size_t> pending(count);
    std::iota(pending.begin(), pending.end(), 0);
    while (count > 0) {
      size_t beyond = 0;
      for (size_t first = 0; first < count; first += kLanes) {
        const size_t lanes = std::min(kLanes, count - first);
        uint64_t key[kLanes] = {}, position[kLanes] = {};
        for (size_t i = 0; i < lanes; ++i) {
          key[i] = keys[pending[first + i]];
          position[i] = positions[pending[first + i]];
        }
        encipher(key, position);
        for (size_t i = 0; i < lanes; ++i) {
          positions[pending[first + i]] = position[i];
          pending[beyond] = pending[first + i];
          beyond += position[i] >= size_ ? 1 : 0;
        }
      }
      count = beyond;
    }
  }

 private:
  static constexpr uint64_t kRounds = 8;
  static constexpr size_t kLanes = 8;  // each round waits for the last, so positions take turns

  void encipher(const uint64_t* keys, uint64_t* positions) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    uint64_t prepared[kLanes];
    for (size_t i = 0; i < kLanes; ++i) prepared[i] = prepare(keys[i]);
    for (uint64_t round = 0; round < kRounds; ++round) {
      for (size_t i = 0; i < kLanes; ++i) {
        const uint64_t left = positions[i] >> half_bits_, right = positions[i] & mask;
        const uint64_t mixed = left ^ (fold_prepared(prepared[i], right * kRounds + round) & mask);
        positions[i] = right << half_bits_ | mixed;
      }
    }
  }

  uint64_t size_;
  unsigned half_bits_ = 3;  // a narrower network orders tiny sets unevenly
};

}  // namespace batchfeed
