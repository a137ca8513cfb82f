// Which way up a picture is shown, numbered 1 to 8 as in EXIF.
#pragma once

#include <string_view>

namespace batchfeed {

inline bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

// Gathers what a file's metadata says. As in Pillow, EXIF overrules XMP.
class OrientationTags {
 public:
  // A TIFF structure, with or without JPEG's "Exif" in front of it.
  void read_exif(std::string_view exif);
  void read_xmp(std::string_view xmp);

  int orientation() const;

 private:
  int exif_ = -1, xmp_ = -1;  // -1 until one is found
};

}  // namespace batchfeed
