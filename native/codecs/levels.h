// From the values that a file stores to what they mean: 8-bit colours, or classes.
#pragma once

#include <array>
#include <string_view>

#include "base/image.h"

namespace batchfeed {

enum class Alpha : uint8_t { none, straight, premultiplied };

// What is known of a picture's stored values. Zeros stand for "not stated".
struct Levels {
  int white = 0;              // the value of full brightness, if the file states it
  int significant_bits = 0;   // of PNG's sBIT chunk
  int bits = 0;               // those that the data set's other 16-bit pictures use
  Alpha alpha = Alpha::none;  // in the last channel
};

// Turns uint8 or uint16 pixels into 8-bit ones of 1 or 3 channels as a viewer shows them, in place.
// The stride must leave room for that. Throws BadSample if the depth is unknown or contradicted.
Image as_shown(Image image, const Levels& levels, int channels);

// The classes of a mask's values: either of its levels or of the colours that it shows.
struct ClassTable {
  static constexpr size_t kLevels = 1 << 16;
  const int16_t* levels = nullptr;    // the class of each, or -1 for one that must not occur
  const uint32_t* colours = nullptr;  // each as 0xRRGGBB00 plus its class, sorted
  size_t colour_count = 0;
  std::string_view remedy;  // ends the error for a value without a class

  explicit operator bool() const { return levels || colours; }
  int of_colour(uint32_t colour) const;  // -1 if it has no class
};

// The colour of each index or grey level, as 0xRRGGBB.
using Palette = std::array<uint32_t, 256>;

// The first place from `at` on whose byte differs from the one `step` further, or else `stop`.
size_t end_of_repeats(const uint8_t* row, size_t at, size_t stop, size_t step);

// These turn one channel of uint8 or uint16 into bytes, in place.
Image binarised(Image image);
Image classified(Image image, const ClassTable& table);

// The same by colours: for uint8 RGB or RGBA, whose opacity does not count, or for indices.
Image classified_by_colour(Image image, const ClassTable& table, const Palette& palette);

}  // namespace batchfeed
