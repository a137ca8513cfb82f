// One row's input: pixels in memory, or a file that the core can decode.
#pragma once

#include "base/image.h"
#include "codecs/caches.h"
#include "codecs/jpeg.h"
#include "codecs/levels.h"

namespace batchfeed {

enum class Mode : uint8_t { rgb, gray, unchanged, index, binary };
constexpr const char* kModeNames[] = {"rgb", "gray", "unchanged", "index", "binary"};

struct Decoding {
  Mode mode = Mode::rgb;
  bool exif = false;
  int64_t max_pixels = 0;
  int bits = 0;        // in use in 16-bit pictures; 0 if that is not known
  ClassTable table{};  // for the modes of class maps, if it has classes
};

enum class Format : uint8_t {
  foreign,  // bytes that the core does not decode, or has not looked at yet
  raw,
  jpeg,
  png,
  webp,
};

struct Picture {
  Format format = Format::foreign;
  Shape shape;  // of one frame as stored, after conversion to the mode
  int frames = 1;
  int orientation = 1;       // as EXIF numbers it
  bool keeps_holes = false;  // it is a map such as depth; see render/holes.h
  Bytes bytes;
  Decoding decoding;

  bool transposed() const { return orientation > 4; }

  // Reads the format and shape from the header. Returns true if only `verify` can show whether
  // the file is whole. Throws BadSample.
  bool probe();

  // False if the first bytes show that the file has 8 bits at most, or that its decoder scales it.
  static bool may_be_deep(const Bytes& bytes);

  // Decodes to the end and throws BadSample if data is missing.
  void verify() const;

  // Whether `fetch` accepts a `reduction` of 2, 4 or 8.
  bool reducible() const { return format == Format::jpeg; }

  // The pixels of `window`, given in the coordinates of the picture shrunk by `reduction`.
  Image fetch(int frame, const Rect& window, int reduction, Scratch& scratch,
              const DecodeCaches& caches = {}) const {
    return open(frame, window, reduction, scratch, caches).whole(scratch);
  }

  // The same for a caller that can take a JPEG's rows as they are decoded.
  jpeg::Window open(int frame, const Rect& window, int reduction, Scratch& scratch,
                    const DecodeCaches& caches) const;
};

}  // namespace batchfeed
