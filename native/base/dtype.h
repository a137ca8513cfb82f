// Element types, and conversion between them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace batchfeed {

// The names are NumPy's, which lacks bfloat16. Only outputs have that.
enum class DType : uint8_t { u8, i8, u16, i16, u32, i32, u64, i64, f16, f32, f64, boolean, bf16 };
constexpr const char* kDTypeNames[] = {"u1", "i1", "u2", "i2", "u4", "i4",
                                       "u8", "i8", "f2", "f4", "f8", "?"};

// IEEE 754 binary16.
struct Half {
  uint16_t bits = 0;

  Half() = default;

  // Rounds to nearest, ties to even, as the F16C instructions do.
  explicit Half(float value) {
    uint32_t word = 0;
    std::memcpy(&word, &value, sizeof word);
    const uint32_t sign = word >> 16 & 0x8000;
    word &= 0x7FFFFFFF;
    if (word > 0x7F800000) {
      word = 0x7E00;
    } else if (word >= 0x47800000) {
      word = 0x7C00;
    } else if (word < 0x38800000) {
      word = static_cast<uint32_t>(std::nearbyint(std::fabs(value) * 0x1p24F));
    } else {
      word = (word - 0x38000000 + 0xFFF + (word >> 13 & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(sign | word);
  }

  operator float() const {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    float value = std::ldexp(static_cast<float>(exponent ? fraction + 1024 : fraction),
                             std::max(exponent, 1) - 25);
    if (exponent == 31) value = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -value : value;
  }
};

// The upper half of a float32.
struct Brain {
  uint16_t bits = 0;

  Brain() = default;

  // Rounds to nearest, ties to even.
  explicit Brain(float value) {
    uint32_t word = 0;
    std::memcpy(&word, &value, sizeof word);
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>(is_nan ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16);
  }

  operator float() const {
    const uint32_t word = uint32_t{bits} << 16;
    float value = 0;
    std::memcpy(&value, &word, sizeof word);
    return value;
  }
};

// Calls `function` with a value of the C++ type that holds `dtype`.
template <class Function>
decltype(auto) with_type(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::i8: return function(int8_t{});
    case DType::u16: return function(uint16_t{});
    case DType::i16: return function(int16_t{});
    case DType::u32: return function(uint32_t{});
    case DType::i32: return function(int32_t{});
    case DType::u64: return function(uint64_t{});
    case DType::i64: return function(int64_t{});
    case DType::f16: return function(Half{});
    case DType::f32: return function(float{});
    case DType::f64: return function(double{});
    case DType::boolean: return function(bool{});
    case DType::bf16: return function(Brain{});
    default: return function(uint8_t{});
  }
}

inline size_t size_of(DType dtype) {
  return with_type(dtype, [](auto element) { return sizeof element; });
}

// The value that stands for full brightness.
inline double white_of(DType dtype) {
  if (dtype == DType::u8) return 255;
  return dtype == DType::u16 ? 65535 : 1;
}

// `value` as a T. Integers are rounded to nearest and saturate.
template <class T>
T saturate(double value) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    value = std::floor(value + 0.5);
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    return value > static_cast<double>(Limits::min()) ? static_cast<T>(value) : Limits::min();
  } else if constexpr (std::is_class_v<T>) {
    return T(static_cast<float>(value));
  } else {
    return static_cast<T>(value);
  }
}

// Converts `count` elements by the rule of `saturate`.
void convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace batchfeed
