// Lossy still WebP: one VP8 key frame (RFC 6386) in a RIFF container (RFC 9649).
#pragma once

#include <optional>

#include "base/image.h"

namespace batchfeed::webp {

struct Header {
  int height = 0, width = 0;
  int orientation = 1;
  Bytes frame;  // borrowed from the file; empty if the file is cut short
};

// Nothing for other files, among them WebP that is lossless, animated, transparent or irregular.
std::optional<Header> read_header(const Bytes& file);

// The same RGB pixels as that window of libwebp's whole decode. The stream is read only as far as
// the window needs it. Throws BadSample.
Image decode(const Header& header, const Rect& window, Scratch& scratch);

}  // namespace batchfeed::webp
