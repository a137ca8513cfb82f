// Takes a frame from bits to RGB one row of macroblocks at a time, so that it stays in the caches.
#include <algorithm>

#include "cpu/cpu.h"
#include "webp/parser.h"
#include "webp/webp.h"

namespace batchfeed::webp {
namespace {

// A pixel is final once the macroblocks up to so many pixels below it and to its right are
// filtered: chroma is blended with the next sample, and the filter reaches back three more.
constexpr int kReach = 8;

// One plane's samples in a row of macroblocks, below the last kReach rows of the one before.
class Band {
 public:
  Band(int side, int columns)
      : side_(side),
        width_(side * columns),
        stride_(width_ + 2 * kMargin),
        memory_((kReach + side) * stride_, 129),
        unfiltered_(stride_, 127) {}

  Samples at(int y, int x) { return {&memory_[(kReach + y) * stride_ + kMargin + x], stride_}; }

  // Prediction needs the row above as it was before the filter.
  void begin_predicting() { std::swap_ranges(line(-1), line(0), unfiltered_.begin()); }
  void end_predicting() {
    std::copy(unfiltered_.begin(), unfiltered_.end(), line(-1));
    std::copy(line(side_ - 1), line(side_), unfiltered_.begin());
    std::fill_n(&unfiltered_[kMargin + width_], 4, unfiltered_[kMargin + width_ - 1]);
  }

  void move_down() { std::copy(line(side_ - kReach), line(side_), line(-kReach)); }

 private:
  // Prediction sees 127 above the frame, 129 to its left, and the last sample again to its right.
  static constexpr int kMargin = 8;

  int16_t* line(int y) { return memory_.data() + (kReach + y) * stride_; }

  int side_, width_;
  ptrdiff_t stride_;
  std::vector<int16_t> memory_, unfiltered_;
};

// Three parts of the nearer row and column, and one of the farther. It makes two pixels of each of
// `count` samples, and `sums` has room for two more.
void enlarge(const int16_t* near, const int16_t* far, int count, bool at_left, bool at_right,
             int16_t* __restrict sums, int16_t* __restrict output) {
  for (int x = -1; x <= count; ++x) sums[x + 1] = static_cast<int16_t>(3 * near[x] + far[x] + 2);
  if (at_left) sums[0] = sums[1];
  if (at_right) sums[count + 1] = sums[count];
  for (ptrdiff_t x = 0; x < count; ++x) {
    output[2 * x] = static_cast<int16_t>(3 * sums[x + 1] + sums[x]) >> 4;
    output[2 * x + 1] = static_cast<int16_t>(3 * sums[x + 1] + sums[x + 2]) >> 4;
  }
}

// ITU-R 601 with luma from 16 to 235, in 64ths of a level and rounded as libwebp does.
void to_rgb(const int16_t* y, const int16_t* u, const int16_t* v, int count,
            uint8_t* __restrict rgb) {
  const auto times = [](int16_t sample, uint32_t weight) -> uint16_t {
    return static_cast<uint16_t>(sample << 8) * weight >> 16;
  };
  const auto level = [](uint16_t gain, uint16_t loss) -> uint8_t {
    return std::min<uint16_t>(static_cast<uint16_t>(std::max(gain, loss) - loss) >> 6, 255);
  };
  for (ptrdiff_t x = 0; x < count; ++x) {
    const uint16_t grey = times(y[x], 19077);
    rgb[3 * x] = level(grey + times(v[x], 26149), 14234);
    rgb[3 * x + 1] = level(grey + 8708, times(u[x], 6419) + times(v[x], 13320));
    rgb[3 * x + 2] = level(grey + times(u[x], 33050), 17685);
  }
}

class Decoder {
 public:
  Decoder(const Header& header, const Rect& window)
      : header_(header),
        window_(window),
        rows_((header.height + 15) / 16),
        columns_((header.width + 15) / 16),
        parser_(header.frame, columns_),
        bands_{{16, columns_}, {8, columns_}, {8, columns_}},
        smoothing_(columns_),
        lines_(3 * (window.width + 4)) {}

  void decode(const Image& image) {
    const int bottom = window_.top + window_.height, right = window_.left + window_.width;
    const int last_row = std::min((bottom - 1 + kReach) / 16, rows_ - 1);
    const int last_column = std::min((right - 1 + kReach) / 16, columns_ - 1);
    for (int row = 0, y = window_.top; row <= last_row; ++row) {
      // Prediction also draws on the macroblock above and to the right, and that one likewise.
      reconstruct_row(row, last_column + last_row - row);
      // Each edge's filter reads what the one before has changed, back to the frame's corner.
      for (int column = 0; column <= last_column; ++column) {
        smooth(smoothing_[column], place_of(row, column));
      }
      for (; y < bottom && (y < 16 * (row + 1) - kReach || row == last_row); ++y) {
        convert(row, y, image.row(y - window_.top));
      }
      for (Band& band : bands_) band.move_down();
    }
  }

 private:
  Place place_of(int row, int column) {
    return {
        {bands_[0].at(0, 16 * column), bands_[1].at(0, 8 * column), bands_[2].at(0, 8 * column)},
        row > 0,
        column > 0};
  }

  void reconstruct_row(int row, int last_column) {
    for (Band& band : bands_) band.begin_predicting();
    Macroblock block;
    for (int column = 0; column < columns_; ++column) {
      parser_.read(row, column, block);
      if (column > last_column) continue;
      smoothing_[column] = block.smoothing;
      smoothing_[column].inner_edges = reconstruct(block, place_of(row, column)) || block.split;
    }
    for (Band& band : bands_) band.end_predicting();
  }

  // The window's part of the picture's row `y`, while the bands hold the macroblocks of `row`.
  void convert(int row, int y, uint8_t* rgb) {
    const int near = y / 2, far = std::clamp(near + (y % 2 ? 1 : -1), 0, (header_.height - 1) / 2);
    const int first = window_.left / 2, last = (window_.left + window_.width - 1) / 2;
    const size_t length = lines_.size() / 3;
    int16_t* const chroma[2] = {&lines_[length], &lines_[2 * length]};
    for (int i = 0; i < 2; ++i) {
      const Samples samples = bands_[1 + i].at(0, first);
      cpu::vectorised<enlarge>(samples.row(near - 8 * row), samples.row(far - 8 * row),
                               last - first + 1, first == 0, last == (header_.width - 1) / 2,
                               lines_.data(), chroma[i]);
    }
    const int odd = window_.left % 2;
    cpu::vectorised<to_rgb>(bands_[0].at(y - 16 * row, window_.left).data, chroma[0] + odd,
                            chroma[1] + odd, window_.width, rgb);
  }

  const Header& header_;
  Rect window_;
  int rows_, columns_;  // of macroblocks
  Parser parser_;
  Band bands_[3];
  std::vector<Smoothing> smoothing_;
  std::vector<int16_t> lines_;
};

}  // namespace

Image decode(const Header& header, const Rect& window, Scratch& scratch) {
  if (!header.frame.data) throw BadSample("the WebP is truncated: it is shorter than it says");
  Decoder decoder(header, window);
  const Image image = Image::allocate({window.height, window.width, 3}, scratch);
  decoder.decode(image);
  return image;
}

}  // namespace batchfeed::webp
