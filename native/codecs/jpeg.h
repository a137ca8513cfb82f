// JPEG. Ordinary baseline files go to jpeg/decoder.h, and the others to jpeg/general.h.
#pragma once

#include "base/image.h"

namespace batchfeed::jpeg {

struct Header {
  int height = 0, width = 0, components = 0;
  int orientation = 1;
  bool supported = false;  // 8-bit Huffman coding with 1, 3 or 4 components
  bool progressive = false;
};

bool matches(const Bytes& bytes);
bool ends_with_marker(const Bytes& bytes);
Header read_header(const Bytes& bytes);

// Whether a progressive file ends in good order before its lowest frequencies are exact.
bool ends_coarse(const Bytes& bytes, const Header& header);

// Whether the core decodes the file. Viewers smooth one that ends coarse, in a way that libjpeg
// changes between versions, so that is left to Pillow once it is known to be sound. Throws
// BadSample.
bool is_for_core(const Bytes& bytes, const Header& header);

class Decoder;

// Pixels that are in `image`; or, if there is a `decoder`, that it makes row by row, while `image`
// has only their shape. A thread has one decoder, so it can have one such window at a time.
struct Window {
  Image image;
  Decoder* decoder = nullptr;

  // All of the pixels, in `scratch` unless they are in memory already.
  Image whole(Scratch& scratch) const;
};

// The same pixels as that window of a whole decode at 1/`reduction` scale. Rows below the window
// are not decoded, and the data above and beside it is only walked through.
// With the file's `entry_points`, little but the window is looked at.
Window open(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
            Scratch& scratch, const Bytes& entry_points = {});

// A table of about 4% of the file's size; empty for files other than ordinary baseline ones.
std::vector<uint8_t> entry_points(const Bytes& bytes);

}  // namespace batchfeed::jpeg
