// The core's PNG decoder against libpng.
#include "codecs/png.h"

#include <png.h>

#include "fuzz.h"
#include "io/checksums.h"

namespace batchfeed::fuzz {

static void mend_checksums(uint8_t* data, size_t size) {
  for (size_t at = 8; at + 12 <= size;) {
    const size_t length = big_endian32(data + at);
    if (length > size - at - 12) return;
    const uint32_t sum = crc32(data + at + 4, length + 4);
    for (int i = 0; i < 4; ++i) data[at + 8 + length + i] = sum >> (24 - 8 * i);
    at += length + 12;
  }
}

// False if libpng finds any fault with the file.
static bool by_libpng(const Bytes& file, const Image& image) {
  const auto fail = [](png_structp png, png_const_charp) { png_longjmp(png, 1); };
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, fail);
  png_infop info = png_create_info_struct(png);
  FILE* stream = fmemopen(const_cast<uint8_t*>(file.data), file.size, "rb");
  volatile bool sound = false;
  if (setjmp(png_jmpbuf(png)) == 0) {
    png_init_io(png, stream);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_swap(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != image.row_bytes()) png_error(png, "other channels");
    for (int y = 0; y < passes * image.height; ++y) {
      png_read_row(png, image.row(y % image.height), nullptr);
    }
    sound = true;
  }
  png_destroy_read_struct(&png, &info, nullptr);
  std::fclose(stream);
  return sound;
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

  const png::Header header = png::read_header(input.file);
  Shape stored = header.shape(Mode::unchanged);
  if (header.transparent && stored.channels % 2 == 1) ++stored.channels;
  const auto ours =
      unless_refused([&] { return png::read_pixels(input.file, stored, 0, false, first); });
  const Image theirs = Image::allocate(stored, second);
  if (ours && by_libpng(input.file, theirs))
    check(same(*ours, theirs), "libpng gives the same pixels");
}

}  // namespace batchfeed::fuzz
