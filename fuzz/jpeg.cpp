// The core's JPEG decoder against libjpeg-turbo, with any window and any table of entry points.
#include "codecs/jpeg.h"

#include <cmath>

#include "codecs/picture.h"
#include "fuzz.h"
#include "jpeg/library.h"
#include "jpeg/scan.h"

namespace batchfeed::fuzz {
namespace {

// Whether no block has much more contrast than 8-bit pixels can have (a norm of 1024). Beyond that
// sums overflow, and libjpeg's own SIMD and plain code disagree.
bool is_in_range(const jpeg::Frame& frame) {
  const auto scan = std::make_unique<jpeg::Scan>();
  if (!scan->open(frame)) return true;  // libjpeg has decoded it both times
  scan->select({0, 0, frame.mcu_rows(), frame.mcu_columns()}, {});
  while (scan->incomplete_row() < frame.mcu_rows()) {
    const jpeg::Run run = scan->next();
    for (int block = 0; block < run.count * frame.blocks(); ++block) {
      const auto& quantisers =
          frame.components[frame.component_of(block % frame.blocks())].quantisers;
      double squares = 0;  // the transform keeps their sum
      for (int k = 0; k < jpeg::kCoefficients; ++k) {
        squares += std::pow(run.coefficients[block * jpeg::kCoefficients + k] * quantisers[k], 2);
      }
      if (squares > 2000.0 * 2000.0) return false;
    }
  }
  return true;
}

void compare_with_library(const Picture& picture, const Rect& all, int reduction,
                          const std::optional<Image>& ours) {
  const std::optional<jpeg::Frame> frame = jpeg::read_frame(picture.bytes);
  if (!frame) return;
  Scratch scratch;
  std::optional<Image> theirs = unless_refused([&] {
    return jpeg::decode_with_library(picture.bytes, picture.shape, all, reduction, scratch);
  });
  check(ours.has_value() == theirs.has_value(), "libjpeg refuses the same files");
  if (!ours || !theirs || !is_in_range(*frame)) return;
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
  compare_with_library(picture, {0, 0, height, width}, reduction, whole);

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
