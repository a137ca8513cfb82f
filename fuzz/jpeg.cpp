// The header reader and the Huffman decoder, with any window and any table of entry points.
#include "codecs/jpeg.h"

#include "codecs/picture.h"
#include "fuzz.h"

void batchfeed::fuzz::run(Input& input) {
  Picture picture;
  picture.bytes = input.file;
  picture.decoding = {static_cast<Mode>(input.between(0, 3)), true, kMaxPixels};
  if (!unless_refused([&] { return picture.probe(); }) || picture.format != Format::jpeg) return;

  const int reduction = 1 << input.between(0, 3);
  const int height = (picture.shape.height + reduction - 1) / reduction;
  const int width = (picture.shape.width + reduction - 1) / reduction;
  const Rect window = input.window(height, width);
  const auto decode = [&](const Rect& rect, Scratch& scratch, const Bytes& table) {
    return unless_refused(
        [&] { return jpeg::decode(input.file, picture.shape, rect, reduction, scratch, table); });
  };
  Scratch first, second;
  const auto part = decode(window, first, {});
  if (const auto whole = decode({0, 0, height, width}, second, {})) {
    check(part && same(*part, whole->window(window)), "a window has the pixels of the whole");
  }

  auto table = unless_refused([&] { return jpeg::entry_points(input.file); });
  if (table && !table->empty()) {
    const auto jumped = decode(window, second, copy_of(table->data(), table->size()));
    check(part && jumped && same(*part, *jumped), "entry points change no pixel");
    for (int flips = 0; flips < 3; ++flips) {
      (*table)[input.between(0, table->size() - 1)] ^= input.between(0, 255);
    }
    decode(window, second, copy_of(table->data(), input.between(0, table->size())));
  }
  // The end of the file as a table, where the fuzzer can write anything.
  const size_t size = std::min<size_t>(input.between(0, 255), input.file.size);
  decode(window, second, copy_of(input.file.data + input.file.size - size, size));
}
