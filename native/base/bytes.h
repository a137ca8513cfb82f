// Byte ranges with shared ownership, and scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace batchfeed {

struct Origin;  // see cache/pixel_cache.h

// A read-only range that keeps its memory alive. Slices share that memory.
struct Bytes {
  std::shared_ptr<const void> owner;
  const uint8_t* data = nullptr;
  size_t size = 0;
  const Origin* origin = nullptr;  // for a whole file that the pixel cache follows

  // Makes this range own `count` fresh, uninitialised bytes, and returns them for filling.
  uint8_t* allocate(size_t count) {
    std::shared_ptr<uint8_t[]> memory(new uint8_t[count]);
    *this = {memory, memory.get(), count};
    return memory.get();
  }
};

// Uninitialised memory that a thread reuses from row to row.
class Scratch {
 public:
  // SIMD kernels may touch this many bytes past the size asked for.
  static constexpr size_t kSlack = 64;

  // At least `size` bytes, from the start of a cache line. Earlier contents may be lost.
  uint8_t* reserve(size_t size) {
    // One huge photo must not raise a thread's memory for the rest of the run.
    const bool oversized = capacity_ > kKept && size < capacity_ / 4;
    if (!memory_ || size > capacity_ || oversized) {
      memory_.reset();
      memory_.reset(static_cast<uint8_t*>(operator new(size + kSlack, kLine)));
      capacity_ = size;
    }
    return memory_.get();
  }

 private:
  static constexpr size_t kKept = size_t{16} << 20;
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(uint8_t* memory) const { operator delete(memory, kLine); }
  };
  std::unique_ptr<uint8_t, Free> memory_;
  size_t capacity_ = 0;
};

inline uint32_t big_endian16(const uint8_t* p) { return uint32_t{p[0]} << 8 | p[1]; }
inline uint32_t big_endian32(const uint8_t* p) {
  return big_endian16(p) << 16 | big_endian16(p + 2);
}
inline uint32_t little_endian16(const uint8_t* p) { return uint32_t{p[1]} << 8 | p[0]; }
inline uint32_t little_endian32(const uint8_t* p) {
  return little_endian16(p + 2) << 16 | little_endian16(p);
}

}  // namespace batchfeed
