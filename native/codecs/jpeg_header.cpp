#include <cstring>

#include "base/errors.h"
#include "codecs/jpeg.h"
#include "codecs/orientation.h"

namespace batchfeed::jpeg {
namespace {

constexpr uint8_t kStartOfImage = 0xD8, kEndOfImage = 0xD9, kStartOfScan = 0xDA, kApp1 = 0xE1;
constexpr uint8_t kProgressive = 0xC2;  // the kinds of frame after it are lossless or arithmetic
constexpr std::string_view kExif{"Exif\0", 5}, kXmp = "http://ns.adobe.com/xap/1.0/";

bool starts_frame(uint8_t marker) {
  return (marker & 0xF0) == 0xC0 && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

bool has_no_body(uint8_t marker) {
  return marker <= 0x01 || (marker >= 0xD0 && marker <= kStartOfImage);
}

}  // namespace

bool matches(const Bytes& bytes) {
  return bytes.size >= 2 && bytes.data[0] == 0xFF && bytes.data[1] == kStartOfImage;
}

bool ends_with_marker(const Bytes& bytes) {
  return bytes.data[bytes.size - 2] == 0xFF && bytes.data[bytes.size - 1] == kEndOfImage;
}

Header read_header(const Bytes& bytes) {
  Header header;
  bool has_frame = false;
  OrientationTags tags;
  for (size_t at = 2; at + 4 <= bytes.size;) {
    const uint8_t marker = bytes.data[at + 1];
    // Decoders step over padding and stray bytes between segments.
    if (bytes.data[at] != 0xFF || marker == 0xFF || has_no_body(marker)) {
      ++at;
      continue;
    }
    if (marker == kStartOfScan && has_frame) {
      header.orientation = tags.orientation();
      return header;
    }
    if (marker == kStartOfScan || marker == kEndOfImage) throw BadSample("the JPEG has no image");
    const size_t size = std::max(big_endian16(bytes.data + at + 2), 2U) - 2;
    const uint8_t* body = bytes.data + at + 4;
    at += 4 + size;
    if (at > bytes.size) break;
    if (starts_frame(marker) && !has_frame && size >= 6) {
      has_frame = true;
      header.height = static_cast<int>(big_endian16(body + 1));
      header.width = static_cast<int>(big_endian16(body + 3));
      header.components = body[5];
      header.progressive = marker == kProgressive;
      header.supported =
          marker <= kProgressive && body[0] == 8 && (body[5] == 1 || body[5] == 3 || body[5] == 4);
    } else if (marker == kApp1) {
      const std::string_view text(reinterpret_cast<const char*>(body), size);
      if (starts_with(text, kExif)) tags.read_exif(text);
      if (starts_with(text, kXmp)) tags.read_xmp(text);
    }
  }
  throw BadSample("the JPEG is truncated: it ends inside its header");
}

bool ends_coarse(const Bytes& bytes, const Header& header) {
  constexpr int kLowest = 10;
  if (!header.progressive) return false;
  int finished = 0;  // of the lowest coefficients of all components
  const uint8_t *at = bytes.data + 2, *const end = bytes.data + bytes.size;
  while (finished < kLowest * header.components) {
    at = static_cast<const uint8_t*>(std::memchr(at, 0xFF, end - at));
    if (!at || end - at < 2) return false;
    const uint8_t marker = *++at;
    if (marker == kEndOfImage) return true;
    if (marker == 0xFF || has_no_body(marker)) continue;
    const ptrdiff_t size = end - at > 2 ? big_endian16(at + 1) : end - at;
    if (size >= end - at) return false;
    if (marker == kStartOfScan && size >= 8 && at[size] % 16 == 0) {
      const int first = at[size - 2], last = at[size - 1];
      finished += at[3] * std::max(std::min(last + 1, kLowest) - first, 0);
    }
    at += 1 + size;
  }
  return false;
}

}  // namespace batchfeed::jpeg
