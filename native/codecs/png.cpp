#include "codecs/png.h"

#include <charconv>
#include <cstring>

#include "base/errors.h"
#include "codecs/orientation.h"
#include "io/deflate.h"

namespace batchfeed::png {

Shape Header::shape(Mode mode) const {
  Shape shape{static_cast<int>(height), static_cast<int>(width), mode == Mode::rgb ? 3 : 1};
  if (mode == Mode::unchanged) {
    const bool alpha = colour_type == kPalette ? transparent : (colour_type & kAlpha) != 0;
    shape.channels = (colour_type & kColour ? 3 : 1) + (alpha ? 1 : 0);
  }
  if (depth == 16 && (mode == Mode::unchanged || mode == Mode::index)) shape.dtype = DType::u16;
  return shape;
}

bool matches(const Bytes& bytes) {
  return bytes.size >= 8 && std::memcmp(bytes.data, "\x89PNG\r\n\x1a\n", 8) == 0;
}

Header read_header(const Bytes& bytes) {
  Header header;
  // A chunk is its length, its name, the body and a checksum.
  for (size_t at = 8; at + 12 <= bytes.size; at += size_t{12} + big_endian32(bytes.data + at)) {
    const auto is = [&](const char* name) {
      return std::memcmp(bytes.data + at + 4, name, 4) == 0;
    };
    const uint8_t* body = bytes.data + at + 8;
    if (at == 8) {
      if (!is("IHDR")) throw BadSample("the PNG is damaged: it has no header");
      if (bytes.size < at + 25) break;
      header = {big_endian32(body + 4), big_endian32(body), body[8], body[9]};
      header.methods = big_endian32(body + 9) & 0xFFFFFF;
    }
    if (is("sBIT")) header.significant_bits = body[0];
    if (is("tRNS")) header.transparent = true;
    if (is("PLTE") && header.colour_type == kPalette) {
      header.coloured_zero = body[0] || body[1] || body[2];
      header.palette = {nullptr, body, big_endian32(bytes.data + at)};
    }
    if (is("IDAT")) return header;
  }
  throw BadSample("the PNG is truncated: it ends before its pixels");
}

namespace {

// The text of a tEXt, zTXt or iTXt chunk, given what follows its keyword. Of compressed text only
// the start is wanted, where the orientation is.
std::string text_of(std::string_view kind, std::string_view rest) {
  constexpr size_t kMost = 16384;
  if (kind == "tEXt" || rest.size() < 2) return std::string(rest);
  const bool compressed = kind == "zTXt" || rest[0] != 0;
  rest.remove_prefix(kind == "zTXt" ? 1 : 2);
  if (kind == "iTXt") {  // a language and a translated keyword come first
    for (int field = 0; field < 2; ++field) rest.remove_prefix(rest.find('\0') + 1);
  }
  if (!compressed) return std::string(rest);
  std::string text(kMost, '\0');
  text.resize(inflate_zlib(reinterpret_cast<const uint8_t*>(rest.data()), rest.size(),
                           reinterpret_cast<uint8_t*>(text.data()), kMost)
                  .size);
  return text;
}

// ImageMagick keeps EXIF data as text: three lines of heading, and then hexadecimal digits.
std::string raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string bytes;
  for (size_t at = 0; at + 1 < text.size();) {
    uint8_t value = 0;
    const bool read = std::from_chars(&text[at], &text[at] + 2, value, 16).ec == std::errc();
    if (read) bytes += static_cast<char>(value);
    at += read ? 2 : 1;
  }
  return bytes;
}

}  // namespace

int read_orientation(const Bytes& bytes) {
  OrientationTags tags;
  const std::string_view file(reinterpret_cast<const char*>(bytes.data), bytes.size);
  for (size_t at = 8; at + 12 <= file.size(); at += size_t{12} + big_endian32(bytes.data + at)) {
    const std::string_view kind = file.substr(at + 4, 4);
    const std::string_view body = file.substr(at + 8, big_endian32(bytes.data + at));
    if (kind == "IEND") break;
    if (kind == "eXIf") tags.read_exif(body);
    if (kind != "tEXt" && kind != "zTXt" && kind != "iTXt") continue;
    const std::string_view keyword = body.substr(0, body.find('\0'));
    const std::string_view rest = body.substr(std::min(keyword.size() + 1, body.size()));
    if (keyword == "XML:com.adobe.xmp") tags.read_xmp(text_of(kind, rest));
    if (keyword == "Raw profile type exif") tags.read_exif(raw_profile(text_of(kind, rest)));
  }
  return tags.orientation();
}

Image decode(const Bytes& bytes, Mode mode, int bits, Scratch& scratch) {
  const Header header = read_header(bytes);
  const Shape wanted = header.shape(mode);
  if (mode > Mode::gray) return read_pixels(bytes, wanted, 0, mode == Mode::index, scratch);
  Shape stored = header.shape(Mode::unchanged);
  if (header.transparent && stored.channels % 2 == 1) ++stored.channels;  // a colour is the key
  const Alpha alpha = stored.channels % 2 == 0 ? Alpha::straight : Alpha::none;
  return as_shown(read_pixels(bytes, stored, wanted.row_bytes(), false, scratch),
                  {0, header.significant_bits, bits, alpha}, wanted.channels);
}

}  // namespace batchfeed::png
