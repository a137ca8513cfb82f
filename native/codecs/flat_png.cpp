#include "codecs/flat_png.h"

#ifdef BATCHFEED_PNG

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "codecs/inflate_runs.h"
#include "codecs/png.h"
#include "cpu/cpu.h"

namespace batchfeed::png {
namespace {

constexpr size_t kPixelsPerByte = 32;  // with fewer, libpng is as quick
constexpr size_t kWord = 8;

// The IDAT chunks end to end, or nothing unless the file is whole and all its checksums hold.
std::vector<uint8_t> compressed_pixels(const Bytes& bytes) {
  std::vector<uint8_t> joined;
  for (size_t at = 8; at + 12 <= bytes.size;) {
    const size_t size = big_endian32(bytes.data + at);
    const uint8_t *name = bytes.data + at + 4, *body = name + 4;
    if (size > bytes.size - at - 12 || crc32_z(0, name, 4 + size) != big_endian32(body + size))
      break;
    if (std::memcmp(name, "IEND", 4) == 0) return joined;
    if (std::memcmp(name, "IDAT", 4) == 0) joined.insert(joined.end(), body, body + size);
    at += 12 + size;
  }
  return {};
}

uint64_t word_at(const uint8_t* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, kWord);
  return word;
}

uint8_t paeth(int left, int up, int corner) {
  const int to_left = std::abs(up - corner), to_up = std::abs(left - corner);
  const int to_corner = std::abs(left + up - 2 * corner);
  return to_left <= to_up && to_left <= to_corner ? left : to_up <= to_corner ? up : corner;
}

// Adds `predict(left, up, corner)` to each byte. A word of zeros, where the neighbours are all
// alike, is that value again under every predictor.
template <class Predict>
void unfilter_with(uint8_t* row, const uint8_t* above, size_t size, Predict predict) {
  uint8_t left = 0, corner = 0;
  for (size_t x = 0; x < size;) {
    const uint64_t same = left * 0x0101010101010101ULL;
    if (corner == left) {
      for (; x + kWord <= size && word_at(row + x) == 0 && word_at(above + x) == same; x += kWord) {
        std::memcpy(row + x, &same, kWord);
      }
    }
    for (const size_t end = std::min(x + kWord, size); x < end; ++x) {
      row[x] = left = row[x] + predict(left, above[x], corner);
      corner = above[x];
    }
  }
}

bool unfilter(int filter, uint8_t* row, const uint8_t* above, size_t size) {
  switch (filter) {
    case 0: return true;
    case 1: unfilter_with(row, above, size, [](int left, int, int) { return left; }); return true;
    case 2:
      for (size_t x = 0; x < size; ++x) row[x] += above[x];
      return true;
    case 3:
      unfilter_with(row, above, size, [](int left, int up, int) { return (left + up) / 2; });
      return true;
    case 4:
      unfilter_with(row, above, size, [](int left, int up, int c) { return paeth(left, up, c); });
      return true;
    default: return false;
  }
}

// The channels of one RGB pixel, worked on together.
using Pixel = int16_t __attribute__((vector_size(16)));

Pixel pixel_at(const uint8_t* bytes) {  // reads a word
  uint8_t __attribute__((vector_size(kWord))) narrow;
  std::memcpy(&narrow, bytes, kWord);
  return __builtin_convertvector(narrow, Pixel);
}

Pixel magnitude(Pixel values) { return (values ^ values >> 15) - (values >> 15); }
Pixel chosen(Pixel mask, Pixel yes, Pixel no) { return (mask & yes) | (~mask & no); }

Pixel paeth(Pixel left, Pixel up, Pixel corner) {
  const Pixel to_left = magnitude(up - corner), to_up = magnitude(left - corner);
  const Pixel to_corner = magnitude((up - corner) + (left - corner));
  return chosen((to_left > to_up) | (to_left > to_corner), chosen(to_up > to_corner, corner, up),
                left);
}

template <class Predict>
void unfilter_rgb_with(uint8_t* row, const uint8_t* above, size_t size, Predict predict) {
  Pixel left{}, corner{};
  for (size_t x = 0; x < size; x += 3) {
    const Pixel up = pixel_at(above + x);
    left = (pixel_at(row + x) + predict(left, up, corner)) & 0xFF;
    corner = up;
    for (int c = 0; c < 3; ++c) row[x + c] = static_cast<uint8_t>(left[c]);
  }
}

bool unfilter_rgb(int filter, uint8_t* row, const uint8_t* above, size_t size) {
  if (filter == 1) {
    unfilter_rgb_with(row, above, size, [](Pixel left, Pixel, Pixel) { return left; });
  } else if (filter == 3) {
    unfilter_rgb_with(row, above, size,
                      [](Pixel left, Pixel up, Pixel) { return (left + up) >> 1; });
  } else if (filter == 4) {
    unfilter_rgb_with(row, above, size,
                      [](Pixel left, Pixel up, Pixel c) { return paeth(left, up, c); });
  } else {
    return unfilter(filter, row, above, size);  // the others do not look to the left
  }
  return true;
}

// Spreads pixels of 1, 2 or 4 bits over bytes. It writes up to a word past the end of each row.
void unpack(const Image& packed, size_t row_size, int depth, const Image& to) {
  const size_t per_byte = 8 / depth;
  std::array<std::array<uint8_t, kWord>, 256> spread{};
  for (size_t byte = 0; byte < 256; ++byte) {
    for (size_t i = 0; i < per_byte; ++i) {
      spread[byte][i] = byte >> (8 - depth * (i + 1)) & ((1 << depth) - 1);
    }
  }
  for (int y = 0; y < to.height; ++y) {
    const uint8_t* from = packed.row(y);
    uint8_t* row = to.row(y);
    for (size_t x = 0; x < row_size; ++x) std::memcpy(row + x * per_byte, &spread[from[x]], kWord);
  }
}

}  // namespace

std::optional<Image> decode_flat(const Bytes& bytes, Scratch& scratch) {
  constexpr size_t kMethods = 26;  // of compression, filtering and interlacing, a byte each
  const Header header = read_header(bytes);
  const int depth = header.depth;
  const Shape shape{static_cast<int>(header.height), static_cast<int>(header.width), 1};
  if (!header.one_band() || depth < 1 || 8 % depth != 0 ||
      std::memcmp(bytes.data + kMethods, "\0\0\0", 3) != 0 ||
      shape.bytes() < kPixelsPerByte * bytes.size) {
    return {};
  }
  const std::vector<uint8_t> compressed = compressed_pixels(bytes);

  // A row of zeros, the rows with their filter's number before each, and room to unpack them.
  const size_t row_size = (shape.row_bytes() * depth + 7) / 8, stride = row_size + 1;
  const size_t stored = stride * shape.height,
               total = stride + stored + (depth < 8) * shape.bytes();
  uint8_t* memory = scratch.reserve(total);
  std::memset(memory, 0, stride);
  if (!inflate_runs(compressed.data(), compressed.size(), memory + stride, stored)) return {};
  const Image image{shape, memory + stride + 1, stride, memory + total + Scratch::kSlack};
  for (int y = 0; y < shape.height; ++y) {
    uint8_t* row = image.row(y);
    if (!unfilter(row[-1], row, row - stride, row_size)) return {};
  }
  if (depth == 8) return image;
  const Image unpacked{shape, memory + stride + stored, shape.row_bytes(), image.end};
  unpack(image, row_size, depth, unpacked);
  return unpacked;
}

std::optional<Image> decode_rgb(const Bytes& bytes, Scratch& scratch) {
  constexpr size_t kDepth = 24;  // then the colour type and the three methods
  const Header header = read_header(bytes);
  if (header.transparent || std::memcmp(bytes.data + kDepth, "\10\2\0\0\0", 5) != 0) return {};
  const Shape shape{static_cast<int>(header.height), static_cast<int>(header.width), 3};
  const std::vector<uint8_t> compressed = compressed_pixels(bytes);
  const size_t stride = shape.row_bytes() + 1, stored = stride * shape.height;
  if (compressed.empty()) return {};
  uint8_t* memory = scratch.reserve(stride + stored);  // after a row of zeros
  std::memset(memory, 0, stride);
  uLongf size = stored;
  if (uncompress(memory + stride, &size, compressed.data(), compressed.size()) != Z_OK ||
      size != stored)
    return {};
  const Image image{shape, memory + stride + 1, stride, memory + stride + stored + Scratch::kSlack};
  for (int y = 0; y < shape.height; ++y) {
    uint8_t* row = image.row(y);
    if (!cpu::vectorised<unfilter_rgb>(int{row[-1]}, row, row - stride, shape.row_bytes()))
      return {};
  }
  return image;
}

}  // namespace batchfeed::png

#endif
