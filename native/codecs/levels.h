// From the values that a file stores to what they mean: 8-bit colours, or classes.
#pragma once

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

// The class of each of 65,536 levels, or -1 for a level that must not occur.
struct ClassTable {
  static constexpr size_t kLevels = 1 << 16;
  const int16_t* classes = nullptr;
  std::string_view remedy;  // ends the error for such a level
};

// These turn one channel of uint8 or uint16 into bytes, in place.
Image binarised(Image image);
Image classified(Image image, const ClassTable& table);

}  // namespace batchfeed
