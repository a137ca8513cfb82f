#include "codecs/jpeg.h"

#include "jpeg/coefficients.h"
#include "jpeg/decoder.h"
#include "jpeg/general.h"

namespace batchfeed::jpeg {
namespace {

Decoder& thread_decoder() {
  thread_local const auto decoder = std::make_unique<Decoder>();
  return *decoder;
}

}  // namespace

bool is_for_core(const Bytes& bytes, const Header& header) {
  if (!header.supported || !ends_coarse(bytes, header)) return header.supported;
  Scratch memory;
  read_coefficients(bytes, {header.height, header.width}, header.height, memory);
  return false;
}

Image Window::whole(Scratch& scratch) const {
  if (!decoder) return image;
  // Rows are written from the top, so what is written past one lands in the next.
  const size_t stride = image.row_bytes() + decoder->bytes_before_row();
  const size_t size = image.height * stride + Decoder::kMargin;
  uint8_t* const first = scratch.reserve(Decoder::kMargin + size) + Decoder::kMargin;
  const Image pixels{image, first, stride, first + size};
  for (int y = 0; y < pixels.height;) {
    for (const int ready = decoder->advance(y); y < ready; ++y)
      decoder->row(y, pixels.channels, pixels.row(y));
  }
  return pixels;
}

Window open(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
            Scratch& scratch, const Bytes& entry_points) {
  Decoder& decoder = thread_decoder();
  const std::optional<Frame> frame = read_frame(bytes);
  Window result;
  if (frame && frame->height == shape.height && frame->width == shape.width &&
      decoder.open(*frame, window, reduction, entry_points)) {
    const int channels = std::max(frame->component_count, shape.channels);
    result = {{{window.height, window.width, channels}}, &decoder};
  } else {
    result.image = decode_general(bytes, shape, window, reduction, scratch);
  }
  if (result.image.channels != shape.channels) {
    result = {result.whole(scratch)};
    rgb_to_grey(result.image);
  }
  return result;
}

std::vector<uint8_t> entry_points(const Bytes& bytes) {
  read_header(bytes);  // which throws if it is damaged
  Scan& scan = thread_decoder().scan;
  const std::optional<Frame> frame = read_frame(bytes);
  return frame && scan.open(*frame) ? scan.entry_points(bytes.size / 25) : std::vector<uint8_t>{};
}

}  // namespace batchfeed::jpeg
