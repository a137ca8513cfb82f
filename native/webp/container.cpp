#include "codecs/orientation.h"
#include "webp/webp.h"

namespace batchfeed::webp {
namespace {

constexpr size_t kFirstChunk = 12, kChunkHead = 8, kFrameHead = 10, kExtensionSize = 10;
constexpr int kHasProfile = 0x20, kHasExif = 0x08, kHasXmp = 0x04;

// Takes the size from the start of a key frame, and returns false if it is none.
bool read_size(const uint8_t* frame, Header& header) {
  const bool is_key = (frame[0] & 1) == 0, is_shown = (frame[0] & 0x10) != 0;
  const int version = frame[0] >> 1 & 7;
  header.width = static_cast<int>(little_endian16(frame + 6) & 0x3FFF);
  header.height = static_cast<int>(little_endian16(frame + 8) & 0x3FFF);
  return is_key && is_shown && version <= 3 && big_endian32(frame + 3) >> 8 == 0x9D012A;
}

// The chunk that begins an extended file has flags, and the picture's size once more.
bool is_opaque_still(const uint8_t* extension, const Header& header) {
  const auto side = [&](int at) { return 1 + (little_endian32(extension + at - 1) >> 8); };
  return (extension[0] & ~(kHasProfile | kHasExif | kHasXmp)) == 0 &&
         static_cast<int>(side(4)) == header.width && static_cast<int>(side(7)) == header.height;
}

}  // namespace

std::optional<Header> read_header(const Bytes& file) {
  const std::string_view text(reinterpret_cast<const char*>(file.data), file.size);
  if (file.size < kFirstChunk + kChunkHead + kFrameHead || !starts_with(text, "RIFF")) return {};
  const bool simple = text.substr(8, 8) == "WEBPVP8 ";
  if (!simple && text.substr(8, 8) != "WEBPVP8X") return {};
  if (!simple && little_endian32(file.data + kFirstChunk + 4) != kExtensionSize) return {};

  Header header;
  const uint8_t* const first = file.data + kFirstChunk + kChunkHead;
  const size_t end = kChunkHead + little_endian32(file.data + 4);
  if (end > file.size) {
    if (simple && read_size(first, header)) return header;
    return {};
  }

  OrientationTags tags;
  const int flags = simple ? 0 : first[0];
  for (size_t at = kFirstChunk; at < end;) {
    if (end - at < kChunkHead) return {};
    const std::string_view kind = text.substr(at, 4);
    const size_t size = little_endian32(file.data + at + 4), padded = size + size % 2;
    const size_t body = at + kChunkHead;
    if (padded > end - body) return {};
    if (kind == "VP8 ") {
      if (header.frame.data || size < kFrameHead || !read_size(file.data + body, header)) return {};
      if (little_endian32(file.data + body) << 8 >> 13 >= size) return {};  // its first partition
      header.frame = {nullptr, file.data + body, padded};
    }
    if (kind == "VP8X" && at != kFirstChunk) return {};
    if (kind == "VP8L" || kind == "ALPH" || kind == "ANIM" || kind == "ANMF") return {};
    if (kind == "EXIF" && (flags & kHasExif) != 0) tags.read_exif(text.substr(body, size));
    if (kind == "XMP " && (flags & kHasXmp) != 0) tags.read_xmp(text.substr(body, size));
    at = body + padded;
  }
  if (!header.frame.data || (!simple && !is_opaque_still(first, header))) return {};
  header.orientation = tags.orientation();
  return header;
}

}  // namespace batchfeed::webp
