// The core's WebP decoder against libwebp, called as Pillow calls it.

#include <webp/demux.h>

#include <cstring>

#include "codecs/picture.h"
#include "fuzz.h"

// Without it libwebp runs plain C. Its vector code overflows otherwise on absurd coefficients.
extern "C" int (*VP8GetCPUInfo)(int);

namespace batchfeed::fuzz {

// False if libwebp finds any fault with the file.
static bool by_libwebp(const Bytes& file, const Image& image) {
  VP8GetCPUInfo = nullptr;
  const WebPData data{file.data, file.size};
  WebPAnimDecoder* decoder = WebPAnimDecoderNew(&data, nullptr);
  uint8_t* rgba = nullptr;
  int time = 0;
  const bool sound = decoder && WebPAnimDecoderGetNext(decoder, &rgba, &time);
  for (int i = 0; sound && i < image.height * image.width; ++i) {
    check(rgba[4 * i + 3] == 255, "it is opaque");
    std::memcpy(image.data + 3 * i, rgba + 4 * i, 3);
  }
  WebPAnimDecoderDelete(decoder);
  return sound;
}

// Mutations that insert or erase would otherwise end at the container.
static void mend_sizes(uint8_t* data, size_t size) {
  if (size < 20 || std::memcmp(data + 12, "VP8 ", 4) != 0) return;
  for (int i = 0; i < 4; ++i) {
    data[4 + i] = (size / 2 * 2 - 8) >> 8 * i;
    data[16 + i] = (size / 2 * 2 - 20) >> 8 * i;
  }
}

// libwebp makes something of a partition that no encoder can write.
static bool starts_wrong(const Picture& picture) {
  try {
    Scratch scratch;
    picture.fetch(0, {0, 0, 1, 1}, 1, scratch);
    return false;
  } catch (const BadSample& bad) {
    return std::strstr(bad.what(), "starts wrong") != nullptr;
  }
}

void run(Input& input) {
  if (input.between(0, 3) > 0) mend_sizes(input.writable(), input.file.size);
  Picture picture;
  picture.bytes = input.file;
  picture.decoding = {Mode::rgb, true, kMaxPixels};
  if (!unless_refused([&] { return picture.probe(); }) || picture.format != Format::webp) return;

  const Shape& shape = picture.shape;
  const Rect all{0, 0, shape.height, shape.width}, window = input.window(shape.height, shape.width);
  Scratch first, second, third;
  const auto whole = unless_refused([&] { return picture.fetch(0, all, 1, first); });
  const auto part = unless_refused([&] { return picture.fetch(0, window, 1, second); });
  const Image theirs = Image::allocate(shape, third);
  if (!by_libwebp(input.file, theirs)) return check(!whole, "we refuse what libwebp refuses");
  if (!whole) return check(starts_wrong(picture), "we decode what libwebp decodes");
  check(same(*whole, theirs), "libwebp gives the same pixels");
  check(part && same(*part, theirs.window(window)), "a window equals that of the whole");
}

}  // namespace batchfeed::fuzz
