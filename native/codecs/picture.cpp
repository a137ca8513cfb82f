#include "codecs/picture.h"

#include <string>

#include "base/errors.h"
#include "cache/pixel_cache.h"
#include "codecs/jpeg.h"
#include "codecs/mask_runs.h"
#include "codecs/orientation.h"
#include "codecs/png.h"
#include "webp/webp.h"

namespace batchfeed {
namespace {

void check_size(int64_t height, int64_t width, int64_t max_pixels) {
  const auto claim = [&] {
    return "the header claims " + std::to_string(width) + "x" + std::to_string(height) + " pixels";
  };
  if (height <= 0 || width <= 0 || height > INT32_MAX || width > INT32_MAX) {
    throw BadSample(claim());
  }
  if (height * width > max_pixels) {
    throw BadSample(claim() + ", over the limit of " + std::to_string(max_pixels) +
                    " (max_pixels)");
  }
}

bool probe_jpeg(Picture& picture) {
  const jpeg::Header header = jpeg::read_header(picture.bytes);
  check_size(header.height, header.width, picture.decoding.max_pixels);
  const Mode mode = picture.decoding.mode;
  const bool grey = header.components == 1;
  if (!jpeg::is_for_core(picture.bytes, header) || (mode == Mode::index && !grey)) return false;
  // Python tells classes from ringing.
  if (mode == Mode::binary || picture.decoding.table) return false;
  const int channels = mode == Mode::rgb || (mode == Mode::unchanged && !grey) ? 3 : 1;
  picture.format = Format::jpeg;
  picture.shape = {header.height, header.width, channels, DType::u8};
  picture.orientation = picture.decoding.exif ? header.orientation : 1;
  return !jpeg::ends_with_marker(picture.bytes);
}

void probe_png(Picture& picture) {
  const png::Header header = png::read_header(picture.bytes);
  check_size(header.height, header.width, picture.decoding.max_pixels);
  const Mode mode = picture.decoding.mode;
  if (picture.decoding.table.colours) {
    if (header.depth > 8 || header.colour_type == png::kAlpha) return;
  } else if (mode >= Mode::index && !header.one_band()) {
    return;
  }
  if (mode == Mode::binary && header.coloured_zero) return;
  picture.format = Format::png;
  picture.shape = header.shape(mode);
  if (picture.decoding.table) picture.shape.dtype = DType::u8;
  picture.orientation = picture.decoding.exif ? png::read_orientation(picture.bytes) : 1;
}

void probe_webp(Picture& picture, const webp::Header& header) {
  check_size(header.height, header.width, picture.decoding.max_pixels);
  if (picture.decoding.mode >= Mode::index) return;
  picture.format = Format::webp;
  picture.shape = {header.height, header.width, picture.decoding.mode == Mode::gray ? 1 : 3};
  picture.orientation = picture.decoding.exif ? header.orientation : 1;
}

Palette palette_of(const png::Header& header) {
  Palette palette{};
  if (header.colour_type == png::kPalette) {
    for (size_t i = 0; i < std::min(header.palette.size / 3, palette.size()); ++i) {
      const uint8_t* colour = header.palette.data + 3 * i;
      palette[i] = colour[0] << 16 | colour[1] << 8 | colour[2];
    }
  } else if (header.depth >= 1 && header.depth <= 8) {
    const uint32_t white = (1U << header.depth) - 1;
    for (uint32_t level = 0; level <= white; ++level) palette[level] = 0xFFFFFF / white * level;
  }
  return palette;
}

// All of a class map, as a stray value counts wherever it lies.
Image decode_classes(const Bytes& file, const Decoding& decoding, Scratch& scratch) {
  const png::Header header = png::read_header(file);
  const ClassTable& table = decoding.table;
  const Palette palette = palette_of(header);
  const bool binary = decoding.mode == Mode::binary && !table.colours;
  const auto class_of = [&](uint32_t stored) -> int {
    if (table.colours) {
      return table.of_colour(header.one_band() ? palette[stored] : __builtin_bswap32(stored) >> 8);
    }
    const int level = binary ? stored != 0 : static_cast<int>(stored);
    return table.levels ? table.levels[level] : level;
  };
  if (const std::optional<Image> image = png::decode_runs(file, class_of, scratch)) return *image;
  Image image = png::decode(file, header.one_band() ? Mode::index : Mode::unchanged, 0, scratch);
  if (table.colours) return classified_by_colour(image, table, palette);
  if (binary) image = binarised(image);
  return table.levels ? classified(image, table) : image;
}

Image decode_png(const Picture& picture, const Rect& window, Scratch& scratch) {
  const Decoding& decoding = picture.decoding;
  const Bytes file = content_of(picture.bytes);
  if (decoding.mode >= Mode::index) return decode_classes(file, decoding, scratch).window(window);
  return png::decode(file, decoding.mode, decoding.bits, scratch).window(window);
}

Image decode_webp(const Picture& picture, const Rect& window, Scratch& scratch) {
  const Bytes file = content_of(picture.bytes);
  const std::optional<webp::Header> header = webp::read_header(file);
  if (!header) throw BadSample("it has changed since its header was read");
  Image image = webp::decode(*header, window, scratch);
  if (picture.shape.channels == 1) rgb_to_grey(image);
  return image;
}

}  // namespace

bool Picture::probe() {
  if (format != Format::foreign) return false;
  if (bytes.size == 0) throw BadSample("it is empty");
  if (jpeg::matches(bytes)) return probe_jpeg(*this);
  if (png::matches(bytes)) probe_png(*this);
  if (const auto header = webp::read_header(bytes)) probe_webp(*this, *header);
  return false;
}

bool Picture::may_be_deep(const Bytes& bytes) {
  constexpr size_t kPngDepth = 24;
  const std::string_view file(reinterpret_cast<const char*>(bytes.data), bytes.size);
  if (bytes.size <= kPngDepth || jpeg::matches(bytes)) return false;
  if (png::matches(bytes)) return bytes.data[kPngDepth] == 16;
  return !starts_with(file, "BM") && !starts_with(file, "GIF") && !starts_with(file, "RIFF") &&
         file.substr(4, 4) != "ftyp";
}

void Picture::verify() const {
  // The last pixel at the smallest scale takes all of the stream and little else.
  Scratch scratch;
  fetch(0, {(shape.height - 1) / 8, (shape.width - 1) / 8, 1, 1}, 8, scratch);
}

jpeg::Window Picture::open(int frame, const Rect& window, int reduction, Scratch& scratch,
                           const DecodeCaches& caches) const {
  require(format != Format::foreign, "the picture has not been decoded");
  if (format == Format::raw) {
    auto* pixels = const_cast<uint8_t*>(bytes.data) + frame * shape.bytes();
    return {Image{shape, pixels, shape.row_bytes(), bytes.data + bytes.size}.window(window)};
  }
  if (caches.cache) {
    if (const auto whole = caches.cache->whole(*this, reduction, scratch)) {
      return {whole->window(window)};
    }
  }
  if (format == Format::png) return {decode_png(*this, window, scratch)};
  if (format == Format::webp) return {decode_webp(*this, window, scratch)};
  const Bytes file = content_of(bytes);
  const bool indexed = caches.index && caches.index->size() > 0;
  return jpeg::open(file, shape, window, reduction, scratch,
                    indexed ? caches.index->find(digest_of(file.data, file.size)) : Bytes{});
}

}  // namespace batchfeed
