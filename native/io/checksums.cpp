#include "io/checksums.h"

#include <algorithm>
#include <cstring>

#include "cpu/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace batchfeed {
namespace {

constexpr uint32_t kCrc32 = 0xEDB88320;
constexpr size_t kLine = 64;

#ifdef __x86_64__
// Folds whole lines into one with the same CRC. The factors are x^544 and x^480 modulo the
// polynomial. Every CPU with AVX2 has the instruction.
__attribute__((target("pclmul"))) uint32_t crc_of_lines(const uint8_t* data, size_t lines,
                                                        uint32_t sum) {
  const auto* words = reinterpret_cast<const __m128i*>(data);
  const __m128i factors = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
  __m128i sums[4];
  for (size_t i = 0; i < 4; ++i) sums[i] = _mm_loadu_si128(words + i);
  sums[0] = _mm_xor_si128(sums[0], _mm_cvtsi32_si128(static_cast<int>(~sum)));
  for (size_t line = 1; line < lines; ++line) {
    for (size_t i = 0; i < 4; ++i) {
      const __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(sums[i], factors, 0x00),
                                          _mm_clmulepi64_si128(sums[i], factors, 0x11));
      sums[i] = _mm_xor_si128(moved, _mm_loadu_si128(words + 4 * line + i));
    }
  }
  return crc_by_tables<kCrc32>(reinterpret_cast<const uint8_t*>(sums), kLine, 0xFFFFFFFF);
}

// The same with a whole line in one register, for four lines at a time: the factors are x^2080 and
// x^2016. Every CPU with our AVX-512 has the instruction.
__attribute__((target("avx512f,vpclmulqdq"))) uint32_t wide_crc_of_lines(const uint8_t* data,
                                                                         size_t lines,
                                                                         uint32_t sum) {
  constexpr size_t kAtOnce = 4;
  if (lines < 2 * kAtOnce) return crc_of_lines(data, lines, sum);
  const __m512i factors = _mm512_set4_epi64(0x1322d1430, 0x11542778a, 0x1322d1430, 0x11542778a);
  __m512i sums[kAtOnce];
  std::memcpy(sums, data, sizeof sums);
  sums[0] ^= __m512i{~sum};
  size_t line = kAtOnce;
  for (; line + kAtOnce <= lines; line += kAtOnce) {
    for (size_t i = 0; i < kAtOnce; ++i) {
      sums[i] = _mm512_clmulepi64_epi128(sums[i], factors, 0x00) ^
                _mm512_clmulepi64_epi128(sums[i], factors, 0x11) ^
                _mm512_loadu_si512(data + (line + i) * kLine);
    }
  }
  uint8_t folded[sizeof sums];
  std::memcpy(folded, sums, sizeof sums);
  sum = crc_of_lines(folded, kAtOnce, 0xFFFFFFFF);
  return line < lines ? crc_of_lines(data + line * kLine, lines - line, sum) : sum;
}
#endif

// Adler's two sums run down the columns of the lines, and are weighed by their columns at the end.
// A line is read as 16-bit pairs, whose sums hold those of a group of lines.
constexpr size_t kGroup = 16 * kLine, kMostGroups = 256, kPairs = kLine / 2;

std::array<uint64_t, 2> adler_of_groups(const uint8_t* data, size_t groups) {
  uint32_t plain[2][kPairs] = {}, weighted[2][kPairs] = {};
  for (; groups > 0; --groups, data += kGroup) {
    for (size_t i = 0; i < kPairs; ++i) {
      uint16_t low[2] = {}, high[2] = {};
#pragma GCC unroll 16
      for (size_t line = 0; line < kGroup; line += kLine) {
        uint16_t pair = 0;
        std::memcpy(&pair, data + line + 2 * i, 2);
        high[0] += low[0] += pair & 0xFF;
        high[1] += low[1] += pair >> 8;
      }
      for (int half = 0; half < 2; ++half) {
        weighted[half][i] += 16 * plain[half][i] + high[half];
        plain[half][i] += low[half];
      }
    }
  }
  std::array<uint64_t, 2> sums{};
  for (size_t column = 0; column < kLine; ++column) {
    const size_t half = column % 2 ^ (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__), i = column / 2;
    sums[0] += plain[half][i];
    sums[1] += kLine * uint64_t{weighted[half][i]} - column * plain[half][i];
  }
  return sums;
}

}  // namespace

uint32_t crc32(const uint8_t* data, size_t size, uint32_t sum) {
#ifdef __x86_64__
  if (const size_t lines = size / kLine; lines > 0 && cpu::features().avx2) {
    return crc_by_tables<kCrc32>(
        data + lines * kLine, size % kLine,
        (cpu::features().avx512 ? wide_crc_of_lines : crc_of_lines)(data, lines, sum));
  }
#endif
  return crc_by_tables<kCrc32>(data, size, sum);
}

uint32_t adler32(const uint8_t* data, size_t size, uint32_t sum) {
  constexpr uint64_t kModulus = 65521;
  uint64_t low = sum & 0xFFFF, high = sum >> 16;
  while (const size_t groups = std::min(size / kGroup, kMostGroups)) {
    const auto [plain, weighted] = cpu::vectorised<adler_of_groups>(data, groups);
    high = (high + groups * kGroup * low + weighted) % kModulus;
    low = (low + plain) % kModulus;
    data += groups * kGroup;
    size -= groups * kGroup;
  }
  for (; size > 0; --size) high += low += *data++;
  return static_cast<uint32_t>((high % kModulus) << 16 | low % kModulus);
}

}  // namespace batchfeed
