#include "codecs/png.h"

#include <charconv>
#include <cstdio>
#include <cstring>

#include "base/errors.h"
#include "codecs/flat_png.h"
#include "codecs/orientation.h"

#ifdef BATCHFEED_PNG
#include <png.h>
#include <zlib.h>
#endif

namespace batchfeed::png {

constexpr int kColour = 2, kPalette = 3, kAlpha = 4;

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
    }
    if (is("sBIT")) header.significant_bits = body[0];
    if (is("tRNS")) header.transparent = true;
    if (is("PLTE") && header.colour_type == kPalette)
      header.coloured_zero = body[0] || body[1] || body[2];
    if (is("IDAT")) return header;
  }
  throw BadSample("the PNG is truncated: it ends before its pixels");
}

#ifdef BATCHFEED_PNG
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
  uLongf size = text.size();
  uncompress(reinterpret_cast<Bytef*>(text.data()), &size,
             reinterpret_cast<const Bytef*>(rest.data()), rest.size());
  text.resize(size);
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

class Decoder {
 public:
  explicit Decoder(const Bytes& bytes) : bytes_(bytes) {
    const auto on_error = [](png_structp png, png_const_charp cause) {
      auto& self = *static_cast<Decoder*>(png_get_error_ptr(png));
      std::snprintf(self.message_, sizeof self.message_, "%s", cause);
      png_longjmp(png, 1);
    };
    // Where the Adler sum lies in a chunk of its own, libpng only warns that it is wrong.
    const auto on_warning = [](png_structp png, png_const_charp cause) {
      if (std::strstr(cause, "incorrect data check")) png_error(png, cause);
    };
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning);
    info_ = png_create_info_struct(png_);
  }
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Rows of `shape`, with room for at least `stride` bytes each.
  Image decode(const Shape& shape, size_t stride, Mode mode, Scratch& scratch) {
    if (!info_) throw std::bad_alloc();
    // Nothing between here and libpng may own an object with a destructor.
    if (setjmp(png_jmpbuf(png_)) != 0) {
      if (ran_out_) throw BadSample("the PNG is truncated");
      throw BadSample(std::string("the PNG is damaged: ") + message_);
    }
    return read(shape, stride, mode, scratch);
  }

 private:
  static void supply(png_structp png, png_bytep to, size_t count) {
    auto& self = *static_cast<Decoder*>(png_get_io_ptr(png));
    self.ran_out_ = count > self.bytes_.size - self.at_;
    if (self.ran_out_) png_error(png, "truncated");
    std::memcpy(to, self.bytes_.data + self.at_, count);
    self.at_ += count;
  }

  void request(const Shape& shape, Mode mode) {
    if (mode == Mode::index) {
      png_set_packing(png_);
    } else if (png_get_color_type(png_, info_) == kPalette) {
      png_set_palette_to_rgb(png_);
    } else if (png_get_bit_depth(png_, info_) < 8) {
      png_set_expand_gray_1_2_4_to_8(png_);
    }
    if (shape.channels % 2 == 1) {
      png_set_strip_alpha(png_);
    } else {
      png_set_tRNS_to_alpha(png_);
      png_set_add_alpha(png_, 0xFFFF, PNG_FILLER_AFTER);  // if libpng finds tRNS malformed
    }
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    png_set_swap(png_);
#endif
  }

  Image read(const Shape& shape, size_t stride, Mode mode, Scratch& scratch) {
    png_set_read_fn(png_, this, supply);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // max_pixels is the limit
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // text, profiles
    png_read_info(png_, info_);
    request(shape, mode);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (png_get_rowbytes(png_, info_) != shape.row_bytes()) png_error(png_, "unexpected row size");
    const Image image = Image::allocate(shape, scratch, stride);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < shape.height; ++y) png_read_row(png_, image.row(y), nullptr);
    }
    return image;
  }

  const Bytes& bytes_;
  size_t at_ = 0;
  bool ran_out_ = false;
  char message_[128]{};
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace

const char* version() { return PNG_LIBPNG_VER_STRING; }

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
  if (mode == Mode::index) {
    if (const std::optional<Image> flat = decode_flat(bytes, scratch)) return *flat;
  }
  const Header header = read_header(bytes);
  const Shape wanted = header.shape(mode);
  if (mode > Mode::gray) return Decoder(bytes).decode(wanted, 0, mode, scratch);
  Shape stored = header.shape(Mode::unchanged);
  if (header.transparent && stored.channels % 2 == 1) ++stored.channels;  // a colour is the key
  const Alpha alpha = stored.channels % 2 == 0 ? Alpha::straight : Alpha::none;
  const std::optional<Image> photo = decode_rgb(bytes, scratch);
  return as_shown(photo ? *photo : Decoder(bytes).decode(stored, wanted.row_bytes(), mode, scratch),
                  {0, header.significant_bits, bits, alpha}, wanted.channels);
}

#else

const char* version() { return nullptr; }

int read_orientation(const Bytes&) { return 1; }

Image decode(const Bytes&, Mode, int, Scratch&) { throw std::logic_error("built without libpng"); }

#endif

}  // namespace batchfeed::png
