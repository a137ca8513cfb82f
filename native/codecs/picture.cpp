#include "codecs/picture.h"

#include <string>

#include "base/errors.h"
#include "base/hash.h"
#include "codecs/jpeg.h"
#include "codecs/png.h"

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
  if (!jpeg::version() || !header.supported || (mode == Mode::index && !grey)) return false;
  if (mode == Mode::binary) return false;  // Python tells foreground from ringing
  const int channels = mode == Mode::rgb || (mode == Mode::unchanged && !grey) ? 3 : 1;
  picture.format = Format::jpeg;
  picture.shape = {header.height, header.width, channels, DType::u8};
  picture.orientation = picture.decoding.exif ? header.orientation : 1;
  return !jpeg::ends_with_marker(picture.bytes);
}

void probe_png(Picture& picture) {
  const png::Header header = png::read_header(picture.bytes);
  check_size(header.height, header.width, picture.decoding.max_pixels);
  if (!png::version()) return;
  const Mode mode = picture.decoding.mode;
  if (mode >= Mode::index && !header.one_band()) return;
  if (mode == Mode::binary && header.coloured_zero) return;
  picture.format = Format::png;
  picture.shape = header.shape(mode);
  picture.orientation = picture.decoding.exif ? png::read_orientation(picture.bytes) : 1;
}

// Values that are not 0 become 1, as bytes, in place.
template <class T>
Image binarised(Image image) {
  const size_t width = image.width;  // or each store might change it, and nothing is vectorised
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    for (size_t x = 0; x < width; ++x) {
      T value = 0;
      std::memcpy(&value, row + x * sizeof value, sizeof value);
      row[x] = value != 0 ? 1 : 0;
    }
  }
  image.dtype = DType::u8;
  return image;
}

Image decode(const Picture& picture, const Rect& window, int reduction, Scratch& scratch,
             const Bytes& entry_points = {}) {
  if (picture.format == Format::jpeg) {
    return jpeg::decode(picture.bytes, picture.shape, window, reduction, scratch, entry_points);
  }
  const bool binary = picture.decoding.mode == Mode::binary;
  const Image image =
      png::decode(picture.bytes, binary ? Mode::index : picture.decoding.mode, scratch)
          .window(window);
  if (!binary) return image;
  return image.dtype == DType::u8 ? binarised<uint8_t>(image) : binarised<uint16_t>(image);
}

// The whole picture at this scale, if the cache has it or has room for it.
std::optional<Image> cached(const Picture& picture, const Digest& file, int reduction,
                            Scratch& scratch, PixelCache& cache) {
  const Digest key{fold(file.low, reduction),
                   fold(file.high, static_cast<uint64_t>(picture.decoding.mode))};
  if (std::optional<Image> image = cache.find(key)) return image;
  Shape shape = picture.shape;
  shape.height = (shape.height + reduction - 1) / reduction;
  shape.width = (shape.width + reduction - 1) / reduction;
  if (!cache.reserve(shape.bytes())) return std::nullopt;
  try {
    return cache.insert(key,
                        decode(picture, {0, 0, shape.height, shape.width}, reduction, scratch));
  } catch (const BadSample&) {
    cache.release(shape.bytes());
    return std::nullopt;  // as without a cache, damage counts only if the window reaches it
  }
}

}  // namespace

bool Picture::probe() {
  if (format != Format::foreign) return false;
  if (bytes.size == 0) throw BadSample("it is empty");
  if (jpeg::matches(bytes)) return probe_jpeg(*this);
  if (png::matches(bytes)) probe_png(*this);
  return false;
}

void Picture::verify() const {
  // The last pixel at the smallest scale takes all of the stream and little else.
  Scratch scratch;
  fetch(0, {(shape.height - 1) / 8, (shape.width - 1) / 8, 1, 1}, 8, scratch);
}

Image Picture::fetch(int frame, const Rect& window, int reduction, Scratch& scratch,
                     const Shortcuts& shortcuts) const {
  require(format != Format::foreign, "the picture has not been decoded");
  if (format == Format::raw) {
    auto* pixels = const_cast<uint8_t*>(bytes.data) + frame * shape.bytes();
    return Image{shape, pixels, shape.row_bytes(), bytes.data + bytes.size}.window(window);
  }
  const bool indexed = format == Format::jpeg && shortcuts.index && shortcuts.index->size() > 0;
  const Digest file = indexed || shortcuts.cache ? digest_of(bytes.data, bytes.size) : Digest{};
  if (shortcuts.cache) {
    if (const std::optional<Image> whole =
            cached(*this, file, reduction, scratch, *shortcuts.cache)) {
      return whole->window(window);
    }
  }
  return decode(*this, window, reduction, scratch, indexed ? shortcuts.index->find(file) : Bytes{});
}

}  // namespace batchfeed
