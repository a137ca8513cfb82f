#include "codecs/png_filters.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/image.h"
#include "cpu/cpu.h"

namespace batchfeed::png {
namespace {

constexpr size_t kWord = 8;

uint64_t word_at(const uint8_t* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, kWord);
  return word;
}

int paeth(int left, int up, int corner) {
  const int to_left = std::abs(up - corner), to_up = std::abs(left - corner);
  const int to_corner = std::abs(left + up - 2 * corner);
  const int other = to_up <= to_corner ? up : corner;
  return other ^ ((other ^ left) & -static_cast<int>(to_left <= std::min(to_up, to_corner)));
}

// Adds `predict(left, up, corner)` to each byte. A word of zeros, where the neighbours are all
// alike, is that value again under every predictor.
template <class Predict>
void add_to_bytes(uint8_t* row, const uint8_t* above, size_t size, Predict predict) {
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

// The channels of one pixel, worked on together.
using Pixel = int16_t __attribute__((vector_size(16)));
using Narrow = uint8_t __attribute__((vector_size(kWord)));

Pixel pixel_at(const uint8_t* bytes) {  // reads a word
  Narrow narrow;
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

template <class Size, class Predict>
void add_to_pixels(uint8_t* row, const uint8_t* above, size_t size, Size pixel, Predict predict) {
  if (pixel == 1) return add_to_bytes(row, above, size, predict);
  Pixel left{}, corner{};
  for (size_t x = 0; x < size; x += pixel) {
    const Pixel up = pixel_at(above + x);
    left = (pixel_at(row + x) + predict(left, up, corner)) & 0xFF;
    corner = up;
    const Narrow narrow = __builtin_convertvector(left, Narrow);
    std::memcpy(row + x, &narrow, pixel);
  }
}

void undo(int filter, uint8_t* row, const uint8_t* above, size_t size, size_t pixel_size) {
  if (filter == 2) {
    for (size_t x = 0; x < size; ++x) row[x] += above[x];
    return;
  }
  const auto add = [&](auto predict) {
    // Once the size is known to be 6, its copies are inlined as well.
    if (pixel_size == 6) return add_to_pixels(row, above, size, size_t{6}, predict);
    with_pixel_size(pixel_size,
                    [&](auto pixel) { add_to_pixels(row, above, size, pixel, predict); });
  };
  if (filter == 1) add([](auto left, auto, auto) { return left; });
  if (filter == 3) add([](auto left, auto up, auto) { return (left + up) >> 1; });
  if (filter == 4) add([](auto left, auto up, auto corner) { return paeth(left, up, corner); });
}

}  // namespace

bool unfilter(int filter, uint8_t* row, const uint8_t* above, size_t size, size_t pixel) {
  cpu::vectorised<undo>(filter, row, above, size, pixel);
  return filter <= 4;
}

}  // namespace batchfeed::png
