#include "codecs/jpeg.h"

#include "jpeg/decoder.h"
#include "jpeg/library.h"

namespace batchfeed::jpeg {
namespace {

Decoder& thread_decoder() {
  thread_local const auto decoder = std::make_unique<Decoder>();
  return *decoder;
}

Image read_window(Decoder& decoder, const Rect& window, int channels, Scratch& scratch) {
  // Rows are written from the top, so a right margin may lie in the next row. Of the left margin,
  // only an odd window uses one pixel.
  const Shape shape{window.height, window.width, channels};
  const size_t stride = shape.row_bytes() + window.left % 2 * channels,
               margin = size_t{Decoder::kMargin} * channels;
  uint8_t* const first = scratch.reserve(shape.height * stride + 2 * margin) + margin;
  const Image image{shape, first, stride, first + shape.height * stride + margin};
  for (int y = 0; y < image.height;) {
    for (const int ready = decoder.advance(y); y < ready; ++y)
      decoder.row(y, channels, image.row(y));
  }
  return image;
}

}  // namespace

Image decode(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
             Scratch& scratch, const Bytes& entry_points) {
  Decoder& decoder = thread_decoder();
  const std::optional<Frame> frame = read_frame(bytes);
  const bool ours = frame && frame->height == shape.height && frame->width == shape.width &&
                    decoder.open(*frame, window, reduction, entry_points);
  Image image =
      ours ? read_window(decoder, window, std::max(frame->component_count, shape.channels), scratch)
           : decode_with_library(bytes, shape, window, reduction, scratch);
  if (image.channels != shape.channels) rgb_to_grey(image);
  return image;
}

std::vector<uint8_t> entry_points(const Bytes& bytes) {
  read_header(bytes);  // which throws if it is damaged
  Scan& scan = thread_decoder().scan;
  const std::optional<Frame> frame = read_frame(bytes);
  return frame && scan.open(*frame) ? scan.entry_points(bytes.size / 25) : std::vector<uint8_t>{};
}

}  // namespace batchfeed::jpeg
