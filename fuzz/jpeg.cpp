// The core's JPEG decoders against libjpeg-turbo, with any window and any table of entry points.
#include "codecs/jpeg.h"

#include "codecs/picture.h"
#include "fuzz.h"
#include "jpeg/coefficients.h"
#include "libjpeg.h"

namespace batchfeed::fuzz {
namespace {

// Whether no block has much more contrast than 8-bit pixels can have (a norm of 1024). Beyond that
// sums overflow, and libjpeg's own SIMD and plain code disagree.
bool is_in_range(const Picture& picture) {
  Scratch memory;
  const Shape& shape = picture.shape;
  const auto all = jpeg::read_coefficients(picture.bytes, shape, shape.height, memory);
  for (const jpeg::Band& band : all.bands) {
    const int rows = ((shape.height - 1) / (8 * all.down) + 1) * band.down;
    for (int block = 0; block < rows * band.columns; ++block) {
      double squares = 0;  // the transform keeps their sum
      for (int k = 0; k < jpeg::kCoefficients; ++k) {
        const double value =
            band.coefficients[block * jpeg::kCoefficients + k] * band.quantisers[k];
        squares += value * value;
      }
      if (squares > 2000.0 * 2000.0) return false;
    }
  }
  return true;
}

void compare_with_library(const Picture& picture, int reduction, const std::optional<Image>& ours) {
  Scratch scratch;
  std::optional<Image> theirs = Libjpeg().decode(picture.bytes, picture.shape, reduction, scratch);
  if (!theirs && ours) std::fprintf(stderr, "libjpeg: %s\n", Libjpeg::complaint);
  check(theirs || !ours, "what libjpeg refuses is refused");
  // In the other kinds, libjpeg passes over some damage that we refuse.
  check(ours || !theirs || !jpeg::read_frame(picture.bytes), "sound baseline files are accepted");
  if (!ours || !unless_refused([&] { return is_in_range(picture); }).value_or(false)) return;
  if (theirs->channels != ours->channels) rgb_to_grey(*theirs);
  check(same(*ours, *theirs), "libjpeg gives the same pixels");
}

}  // namespace
}  // namespace batchfeed::fuzz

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
    return unless_refused([&] {
      return jpeg::open(input.file, picture.shape, rect, reduction, scratch, table).whole(scratch);
    });
  };
  Scratch first, second;
  const auto part = decode(window, first, {});
  const auto whole = decode({0, 0, height, width}, second, {});
  check(!whole || (part && same(*part, whole->window(window))),
        "a window has the pixels of the whole");
  compare_with_library(picture, reduction, whole);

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
