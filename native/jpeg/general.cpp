#include "jpeg/general.h"

#include <algorithm>

#include "cpu/cpu.h"
#include "jpeg/coefficients.h"
#include "kernels/kernels.h"

namespace batchfeed::jpeg {
namespace {

// One band's samples in and around a window. All choices and roundings are libjpeg's.
class Samples {
 public:
  Samples(const Coefficients& all, const Band& band, const Shape& shape, const Rect& window,
          int reduction)
      : window_(window) {
    // At a reduced scale, a band is reduced less instead of being upsampled both ways.
    const int least = 8 / reduction;
    int size = least;
    while (size < 8 && all.across * least % (2 * band.across * size) == 0 &&
           all.down * least % (2 * band.down * size) == 0) {
      size *= 2;
    }
    if (all.across % band.across != 0 || all.down % band.down != 0) {
      damaged("its sampling is fractional");
    }
    wider_ = all.across * least / (band.across * size);
    taller_ = all.down * least / (band.down * size);
    width_ = (shape.width - 1) / (reduction * wider_) + 1;
    height_ = (shape.height - 1) / (reduction * taller_) + 1;
    smooth_ = least > 1 && taller_ <= 2 && (wider_ == 1 || (wider_ == 2 && width_ > 2));

    const int top = std::max(window.top / taller_ - 1, 0) / size;
    const int left = std::max(window.left / wider_ - 1, 0) / size;
    const int bottom = std::min((window.top + window.height - 1) / taller_ + 1, height_ - 1) / size;
    const int right = std::min((window.left + window.width - 1) / wider_ + 1, width_ - 1) / size;
    const int count = right - left + 1;
    top_ = top * size;
    left_ = left * size;
    stride_ = static_cast<size_t>(count + BlockRow::kGroup) * size;
    const size_t bytes = stride_ * (bottom - top + 1) * size + Kernels::kOverrun;
    data_ = memory_.reserve(1 + bytes + window.width + 2) + 1;
    row_ = data_ + bytes;
    for (int y = top; y <= bottom; ++y) {
      const size_t first = static_cast<size_t>(y) * band.columns + left;
      kernels().inverse_dct({band.coefficients + first * kCoefficients, count, 1, kCoefficients,
                             band.quantisers.data(), size},
                            at(y * size, left_), stride_);
    }
  }

  // The window's row y at full resolution, until the next call.
  const uint8_t* row(int y) {
    y += window_.top;
    const int first = window_.left / wider_, count = window_.width;
    const uint8_t* near = with_edges(y / taller_) + first - left_;
    if (wider_ == 1 && (taller_ == 1 || !smooth_)) return near;
    if (!smooth_) {
      for (int x = 0; x < count; ++x) row_[x] = near[(window_.left + x) / wider_ - first];
      return row_;
    }
    const uint8_t* far = taller_ == 1 ? near : with_edges(y / 2 + y % 2 * 2 - 1) + first - left_;
    if (wider_ == 1) {
      cpu::vectorised<blend>(near, far, count, 1 + y % 2, row_);
      return row_;
    }
    const int pairs = (window_.left % 2 + count + 1) / 2;
    cpu::vectorised<widen>(near, far, pairs, taller_ == 1 ? 4 : 8, taller_ == 1 ? 8 : 7, row_);
    return row_ + window_.left % 2;
  }

 private:
  static void blend(const uint8_t* near, const uint8_t* far, int count, int bias, uint8_t* to) {
    for (int x = 0; x < count; ++x) to[x] = (3 * near[x] + far[x] + bias) >> 2;
  }

  static void widen(const uint8_t* near, const uint8_t* far, ptrdiff_t count, int left_bias,
                    int right_bias, uint8_t* __restrict to) {
    for (ptrdiff_t x = 0; x < count; ++x) {
      const auto column = [&](ptrdiff_t i) { return 3 * near[i] + far[i]; };
      to[2 * x] = static_cast<uint16_t>(3 * column(x) + column(x - 1) + left_bias) >> 4;
      to[2 * x + 1] = static_cast<uint16_t>(3 * column(x) + column(x + 1) + right_bias) >> 4;
    }
  }

  uint8_t* at(int y, int x) const { return data_ + (y - top_) * stride_ + (x - left_); }

  // Beyond the picture, its edges are repeated.
  const uint8_t* with_edges(int y) const {
    y = std::clamp(y, 0, height_ - 1);
    if (left_ == 0) *at(y, -1) = *at(y, 0);
    if ((window_.left + window_.width - 1) / wider_ == width_ - 1) {
      *at(y, width_) = *at(y, width_ - 1);
    }
    return at(y, left_);
  }

  Rect window_;
  int wider_, taller_;  // pixels to a sample
  int height_, width_;  // of the whole band
  int top_, left_;      // of `data_`
  bool smooth_;
  size_t stride_;
  uint8_t *data_, *row_;
  Scratch memory_;
};

void interleave(const uint8_t* red, const uint8_t* green, const uint8_t* blue, size_t width,
                uint8_t* __restrict to) {
  for (size_t x = 0; x < width; ++x) {
    to[3 * x] = red[x];
    to[3 * x + 1] = green[x];
    to[3 * x + 2] = blue[x];
  }
}

// Adobe stores inverted inks, and YCCK inverts three of them once more.
void add_black(const uint8_t* key, uint8_t inversion, size_t width, uint8_t* __restrict rgb) {
  for (size_t x = 0; x < width; ++x) {
    for (size_t i = 3 * x; i < 3 * x + 3; ++i) {
      rgb[i] = static_cast<uint16_t>((rgb[i] ^ inversion) * key[x] + 127) / 255;
    }
  }
}

}  // namespace

Image decode_general(const Bytes& bytes, const Shape& shape, const Rect& window, int reduction,
                     Scratch& scratch) {
  require((window.top + window.height - 1) * reduction < shape.height &&
              (window.left + window.width - 1) * reduction < shape.width,
          "the window lies outside the image");
  constexpr int kTallestSample = 4;  // the one below the window is needed too
  thread_local Scratch memory;
  const Coefficients all = read_coefficients(
      bytes, shape, (window.top + window.height + kTallestSample) * reduction, memory);
  std::vector<Samples> bands;
  bands.reserve(all.bands.size());
  for (const Band& band : all.bands) bands.emplace_back(all, band, shape, window, reduction);

  const Colours colours = all.colours;
  const Shape made{window.height, window.width, colours == Colours::grey ? shape.channels : 3};
  const size_t size = made.bytes() + 3 * Kernels::kOverrun, width = window.width;
  uint8_t* const pixels = scratch.reserve(size);
  const Image image{made, pixels, made.row_bytes(), pixels + size};
  for (int y = 0; y < window.height; ++y) {
    std::array<const uint8_t*, 4> rows{};
    for (size_t c = 0; c < bands.size(); ++c) rows[c] = bands[c].row(y);
    uint8_t* const to = image.row(y);
    if (made.channels == 1) {
      std::copy_n(rows[0], width, to);
    } else if (colours == Colours::grey) {
      kernels().grey_to_rgb(rows[0], width, to);
    } else if (colours == Colours::ycc || colours == Colours::ycck) {
      kernels().ycc_to_rgb({rows[0], {rows[1], rows[2]}, {}, false, Widening::none, width}, to);
    } else {
      cpu::vectorised<interleave>(rows[0], rows[1], rows[2], width, to);
    }
    const uint8_t inversion = colours == Colours::ycck ? 255 : 0;
    if (rows[3]) cpu::vectorised<add_black>(rows[3], inversion, width, to);
  }
  return image;
}

}  // namespace batchfeed::jpeg
