// PNG: headers by our own reader, pixels by libpng.
#pragma once

#include "codecs/picture.h"

namespace batchfeed::png {

struct Header {
  int64_t height = 0, width = 0;
  int depth = 0, colour_type = 0;
  int significant_bits = 0;    // of its first channel, if it has an sBIT chunk
  bool transparent = false;    // it has a tRNS chunk
  bool coloured_zero = false;  // index 0 of its palette is not black

  // Whether a pixel is one number: a grey level or a palette index.
  bool one_band() const { return colour_type == 0 || colour_type == 3; }
  Shape shape(Mode mode) const;
};

bool matches(const Bytes& bytes);
Header read_header(const Bytes& bytes);

// From EXIF data or XMP, before or after the pixels.
int read_orientation(const Bytes& bytes);

// The libpng version, or null in a build without it.
const char* version();

// `bits` are those that the data set's 16-bit pictures use, or 0.
Image decode(const Bytes& bytes, Mode mode, int bits, Scratch& scratch);

}  // namespace batchfeed::png
