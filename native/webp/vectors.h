// Vectors of 16 bytes, for which the compiler finds the instructions of any CPU.
#pragma once

#include <cstdint>
#include <cstring>

namespace batchfeed::webp {

using I16 = int16_t __attribute__((vector_size(16)));
using U16 = uint16_t __attribute__((vector_size(16)));
using I32 = int32_t __attribute__((vector_size(16)));
using U32 = uint32_t __attribute__((vector_size(16)));
using I64 = int64_t __attribute__((vector_size(16)));

template <class Vector = I16>
Vector load(const int16_t* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
void store(int16_t* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

template <class Vector>
Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

template <class Vector>
Vector smaller(Vector a, Vector b) {
  return a < b ? a : b;
}

template <int16_t kLow, int16_t kHigh, class Vector>
Vector clamped(Vector values) {
  return smaller(larger(values, Vector{} + kLow), Vector{} + kHigh);
}

// The lower halves of two vectors, interleaved, and their upper halves.
inline void zip(I16 a, I16 b, I16* to) {
  to[0] = I16{a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
  to[1] = I16{a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
}
inline void zip(I32 a, I32 b, I32* to) {
  to[0] = I32{a[0], b[0], a[1], b[1]};
  to[1] = I32{a[2], b[2], a[3], b[3]};
}

template <class Vector, int kSide>
void transpose(Vector (&rows)[kSide]) {
  for (int round = 1; round < kSide; round *= 2) {
    Vector zipped[kSide];
    for (int i = 0; i < kSide / 2; ++i) zip(rows[i], rows[kSide / 2 + i], zipped + 2 * i);
    for (int i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
}

}  // namespace batchfeed::webp
