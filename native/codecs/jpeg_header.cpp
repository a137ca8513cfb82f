#include <cstring>

#include "base/errors.h"
#include "codecs/jpeg.h"

namespace batchfeed::jpeg {
namespace {

constexpr uint8_t kStartOfImage = 0xD8, kEndOfImage = 0xD9, kStartOfScan = 0xDA, kExif = 0xE1;

bool starts_frame(uint8_t marker) {
  return (marker & 0xF0) == 0xC0 && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

bool has_no_body(uint8_t marker) {
  return marker <= 0x01 || (marker >= 0xD0 && marker <= kStartOfImage);
}

// Tag 0x0112 in the first directory of a TIFF structure; 1 if it is absent or malformed.
int orientation_in(const uint8_t* tiff, size_t size) {
  if (size < 8) return 1;
  const auto read16 = tiff[0] == 'I' ? little_endian16 : big_endian16;
  const auto read32 = tiff[0] == 'I' ? little_endian32 : big_endian32;
  size_t at = read32(tiff + 4);
  if (at > size - 2) return 1;
  uint32_t entries = read16(tiff + at);
  for (at += 2; entries > 0 && size - at >= 12; --entries, at += 12) {
    if (read16(tiff + at) != 0x0112) continue;
    const bool is_long = read16(tiff + at + 2) == 4;
    const uint32_t value = (is_long ? read32 : read16)(tiff + at + 8);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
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
  bool has_frame = false, has_exif = false;
  for (size_t at = 2; at + 4 <= bytes.size;) {
    const uint8_t marker = bytes.data[at + 1];
    // Decoders step over padding and stray bytes between segments.
    if (bytes.data[at] != 0xFF || marker == 0xFF || has_no_body(marker)) {
      ++at;
      continue;
    }
    if (marker == kStartOfScan && has_frame) return header;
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
      const bool dct = (marker & 7) <= 2;
      header.supported = dct && body[0] == 8 && (body[5] == 1 || body[5] == 3 || body[5] == 4);
    } else if (marker == kExif && !has_exif && size >= 6 && std::memcmp(body, "Exif\0", 6) == 0) {
      has_exif = true;
      header.orientation = orientation_in(body + 6, size - 6);
    }
  }
  throw BadSample("the JPEG is truncated: it ends inside its header");
}

}  // namespace batchfeed::jpeg
