// The header reader, our use of libpng, and the decoder for masks, which must agree with libpng.
#include "codecs/png.h"

#include <zlib.h>

#include "codecs/flat_png.h"
#include "fuzz.h"

namespace batchfeed::fuzz {

static void mend_checksums(uint8_t* data, size_t size) {
  for (size_t at = 8; at + 12 <= size;) {
    const size_t length = big_endian32(data + at);
    if (length > size - at - 12) return;
    const uLong sum = crc32(0, data + at + 4, length + 4);
    for (int i = 0; i < 4; ++i) data[at + 8 + length + i] = sum >> (24 - 8 * i);
    at += length + 12;
  }
}

void run(Input& input) {
  mend_checksums(input.writable(), input.file.size);
  Picture picture;
  picture.bytes = input.file;
  picture.decoding = {static_cast<Mode>(input.between(0, 4)), true, kMaxPixels};
  if (!unless_refused([&] { return picture.probe(); }) || picture.format != Format::png) return;

  const Shape& shape = picture.shape;
  const Rect window = input.window(shape.height, shape.width);
  Scratch first, second;
  if (const auto part = unless_refused([&] { return picture.fetch(0, window, 1, first); })) {
    check(part->channels == shape.channels && part->dtype == shape.dtype, "the probe was right");
    check(same(*part, *part), "all pixels can be read");
  }

  const std::optional<Image> flat = png::decode_flat(input.file, first);
  if (!flat) return;
  // A file that is large beside its pixels is left to libpng.
  std::vector<uint8_t> padded(input.file.data, input.file.data + input.file.size);
  padded.resize(padded.size() + flat->bytes());
  const Bytes large{nullptr, padded.data(), padded.size()};
  const auto usual = unless_refused([&] { return png::decode(large, Mode::index, 0, second); });
  check(!usual || same(*flat, *usual), "the decoder for masks gives libpng's pixels");
}

}  // namespace batchfeed::fuzz
