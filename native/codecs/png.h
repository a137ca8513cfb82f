// PNG: every kind of it, and of an animated one the default picture.
#pragma once

#include "codecs/picture.h"

namespace batchfeed::png {

constexpr int kColour = 2, kPalette = 3, kAlpha = 4;  // colour types; 0 is grey

struct Header {
  int64_t height = 0, width = 0;
  int depth = 0, colour_type = 0;
  uint32_t methods = 0;        // of compression, filtering and interlacing, a byte each
  int significant_bits = 0;    // of its first channel, if it has an sBIT chunk
  bool transparent = false;    // it has a tRNS chunk
  bool coloured_zero = false;  // index 0 of its palette is not black
  Bytes palette{};             // its PLTE chunk

  // Whether a pixel is one number: a grey level or a palette index.
  bool one_band() const { return colour_type == 0 || colour_type == kPalette; }
  int samples() const {
    return one_band() ? 1 : (colour_type & kColour ? 3 : 1) + (colour_type & kAlpha ? 1 : 0);
  }
  Shape shape(Mode mode) const;
};

bool matches(const Bytes& bytes);
Header read_header(const Bytes& bytes);

// From EXIF data or XMP, before or after the pixels.
int read_orientation(const Bytes& bytes);

// The zlib stream of the rows. Throws BadSample if the header or a chunk is damaged.
std::vector<uint8_t> compressed_rows(const Bytes& bytes);

// Pixels of `shape`, in rows with room for `stride` bytes at least. Palettes are looked up and
// levels widened to 8 bits, unless they are wanted `as_indices`. A spare channel becomes alpha.
Image read_pixels(const Bytes& bytes, const Shape& shape, size_t stride, bool as_indices,
                  Scratch& scratch);

// `bits` are those that the data set's 16-bit pictures use, or 0.
Image decode(const Bytes& bytes, Mode mode, int bits, Scratch& scratch);

}  // namespace batchfeed::png
