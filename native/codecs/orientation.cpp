#include "codecs/orientation.h"

#include <algorithm>

#include "base/bytes.h"

namespace batchfeed {

void OrientationTags::read_exif(std::string_view exif) {
  constexpr uint32_t kOrientation = 0x0112, kLong = 4;
  while (exif.size() >= 6 && starts_with(exif, "Exif")) exif.remove_prefix(6);
  const auto* tiff = reinterpret_cast<const uint8_t*>(exif.data());
  const size_t size = exif.size();
  if (exif_ >= 0 || size < 8) return;
  const auto read16 = tiff[0] == 'I' ? little_endian16 : big_endian16;
  const auto read32 = tiff[0] == 'I' ? little_endian32 : big_endian32;
  size_t at = read32(tiff + 4);
  if (at > size - 2) return;
  uint32_t entries = read16(tiff + at);
  for (at += 2; entries > 0 && size - at >= 12; --entries, at += 12) {
    if (read16(tiff + at) != kOrientation) continue;
    const uint32_t value = (read16(tiff + at + 2) == kLong ? read32 : read16)(tiff + at + 8);
    exif_ = static_cast<int>(std::min(value, 9U));
    return;
  }
}

void OrientationTags::read_xmp(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = 0; xmp_ < 0 && (at = xmp.find(kName)) != xmp.npos;) {
    xmp.remove_prefix(at + kName.size());
    // It is written as an attribute or as an element.
    const size_t digit = starts_with(xmp, "=\"") || starts_with(xmp, "='") ? 2 : 1;
    if (digit == 1 && !starts_with(xmp, ">")) continue;
    if (digit < xmp.size() && xmp[digit] >= '0' && xmp[digit] <= '9') xmp_ = xmp[digit] - '0';
  }
}

int OrientationTags::orientation() const {
  const int value = exif_ >= 0 ? exif_ : xmp_;
  return value >= 1 && value <= 8 ? value : 1;
}

}  // namespace batchfeed
