// JPEG. The core decodes ordinary baseline files itself (jpeg/), and libjpeg-turbo all others.
#pragma once

#include "base/image.h"

namespace batchfeed::jpeg {

struct Header {
  int height = 0, width = 0, components = 0;
  int orientation = 1;
  bool supported = false;  // 8-bit DCT coding with 1, 3 or 4 components
};

bool matches(const Bytes& bytes);
bool ends_with_marker(const Bytes& bytes);
Header read_header(const Bytes& bytes);

// The libjpeg-turbo version, or null in a build without it.
const char* version();

// The same pixels as that window of a whole decode at 1/`reduction` scale. Rows below the window
// are never looked at, and columns beside it are only entropy-decoded.
// With the file's `entry_points`, little but the window is.
Image decode(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
             Scratch& scratch, const Bytes& entry_points = {});

// A table of about 4% of the file's size; empty for the files that libjpeg-turbo decodes.
std::vector<uint8_t> entry_points(const Bytes& bytes);

}  // namespace batchfeed::jpeg
