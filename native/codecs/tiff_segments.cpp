#include "codecs/tiff_segments.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "io/deflate.h"

namespace batchfeed::tiff {
namespace {

// The `width` bits at `bit`, highest first. Those past the end are 0.
unsigned code_at(const Bytes& packed, size_t bit, unsigned width) {
  const size_t byte = bit / 8;
  uint32_t word = 0;
  if (byte + 4 <= packed.size) {
    word = big_endian32(packed.data + byte);
  } else {
    for (size_t i = byte; i < packed.size; ++i) word |= packed.data[i] << 8 * (byte + 3 - i);
  }
  return (word << bit % 8) >> (32 - width);
}

// A code's string is where it was first written, so that most take one load and one store.
bool unpack_lzw(const Bytes& packed, uint8_t* to, size_t size) {
  constexpr unsigned kClear = 256, kEnd = 257, kCodes = 4096, kWord = 8;
  struct String {
    const uint8_t* start;
    size_t length;
  };
  std::array<uint8_t, 256 + kWord> letters;
  std::iota(letters.begin(), letters.end(), 0);
  std::array<String, kCodes + 1> strings;
  for (unsigned i = 0; i < 256; ++i) strings[i] = {&letters[i], 1};

  uint8_t* const end = to + size;
  String last{};
  unsigned width = 9, newest = kEnd;  // the first code adds no string, and so fills this spare one
  for (size_t bit = 0; to < end;) {
    if (bit + width > 8 * packed.size) return false;
    const unsigned code = code_at(packed, bit, width);
    bit += width;
    if (code == kClear) {
      width = 9;
      newest = kEnd;
      continue;
    }
    if (code == kEnd || code > newest) return false;
    strings[newest] = {last.start, last.length + 1};
    const String string = strings[code];
    const size_t room = end - to;
    last = {to, string.length};
    if (string.length <= kWord && room >= kWord && code != newest) {
      std::memmove(to, string.start, kWord);
      to += string.length;
    } else {  // the newest string ends in its own first letter
      const size_t most = std::min(string.length, room) - 1;
      std::memcpy(to, string.start, most);
      to[most] = string.start[most];
      to += most + 1;
    }
    newest += newest < kCodes;
    if (newest + 1 == 1U << width && width < 12) ++width;
  }
  return true;
}

template <class T, size_t kSamples>
void sum_pixels(T* values, size_t count) {
  std::array<T, kSamples> sums{};
  for (size_t i = 0; i + kSamples <= count; i += kSamples) {
#pragma GCC unroll 4
    for (size_t band = 0; band < kSamples; ++band)
      values[i + band] = sums[band] += values[i + band];
  }
}

template <class T>
void sum_row(uint8_t* row, const Packing& packing) {
  T* const values = reinterpret_cast<T*>(row);
  const size_t count = packing.row_bytes / sizeof(T);
  switch (packing.samples) {
    case 1: return sum_pixels<T, 1>(values, count);
    case 3: return sum_pixels<T, 3>(values, count);
    case 4: return sum_pixels<T, 4>(values, count);
    default:
      for (size_t i = packing.samples; i < count; ++i) values[i] += values[i - packing.samples];
  }
}

}  // namespace

bool unpack(const Bytes& packed, const Packing& packing, uint8_t* to, size_t rows) {
  const size_t size = rows * packing.row_bytes;
  if (packing.compression == Compression::lzw) {
    if (!unpack_lzw(packed, to, size)) return false;
  } else if (packing.compression == Compression::deflate) {
    const Inflated result = inflate_zlib(packed.data, packed.size, to, size);
    if (result.status != Inflater::Status::ended || result.size != size) return false;
  } else {
    if (packed.size < size) return false;
    std::copy_n(packed.data, size, to);
  }
  const auto sum = packing.sample_bytes == 1 ? sum_row<uint8_t> : sum_row<uint16_t>;
  for (size_t y = 0; packing.has_predictor && y < rows; ++y)
    sum(to + y * packing.row_bytes, packing);
  return true;
}

}  // namespace batchfeed::tiff
