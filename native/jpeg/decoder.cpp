#include "jpeg/decoder.h"

#include <tuple>
#include <utility>

namespace batchfeed::jpeg {
namespace {

constexpr size_t kLine = 64;  // of the cache

int divided_up(int number, int divisor) { return (number + divisor - 1) / divisor; }

// The first and the number of the units of `unit` pixels that a range needs, with its margins.
std::pair<int, int> units_of(int begin, int length, int margin, int total, int unit) {
  const int first = std::max(begin - margin, 0) / unit;
  return {first, divided_up(std::min(begin + length + margin, total), unit) - first};
}

}  // namespace

bool Decoder::open(const Frame& frame, const Rect& window, int reduction,
                   const Bytes& entry_points) {
  frame_ = frame;
  window_ = window;
  const int height = divided_up(frame.height, reduction),
            width = divided_up(frame.width, reduction);
  require(window.top + window.height <= height && window.left + window.width <= width,
          "the window lies outside the image");

  // These are libjpeg's choices. At a reduced scale, chroma that is halved both ways is reduced
  // less instead of being upsampled; the smallest scale and the narrowest pictures are not
  // smoothed.
  const int size = 8 / reduction;
  const int gain = reduction > 1 && frame.luma_blocks() == 4 ? 2 : 1;
  const bool half_width = frame.across > gain;
  half_height_ = frame.down > gain;
  const bool smooth = size > 1 && (!half_width || width > 4);
  widening_ = !half_width ? Widening::none : smooth ? Widening::smooth : Widening::repeat;
  blends_rows_ = half_height_ && smooth;

  std::tie(mcus_.top, mcus_.height) =
      units_of(window.top, window.height, blends_rows_ ? 1 : 0, height, frame.down * size);
  std::tie(mcus_.left, mcus_.width) = units_of(
      window.left, window.width, widening_ == Widening::smooth ? 1 : 0, width, frame.across * size);

  if (!scan.open(frame)) return false;
  scan.select(mcus_, entry_points);
  // The rows being decoded, and the one before them, which chroma is blended with.
  const size_t ring_mcus = scan.rows_at_once() + 1;

  planes_[0] = {size, frame.across, frame.down, height, width, 0, 0, 0, nullptr};
  planes_[1] = {size * gain,
                1,
                1,
                divided_up(height, half_height_ ? 2 : 1),
                divided_up(width, half_width ? 2 : 1),
                0,
                0,
                0,
                nullptr};
  planes_[2] = planes_[1];
  size_t bytes = 0;
  for (Plane& plane : planes_) {
    const size_t mcu_width = static_cast<size_t>(plane.across) * plane.size;
    // The room after a row takes a group's spare blocks, and the next row's sample -1.
    plane.stride = ((mcus_.width + BlockRow::kGroup) * mcu_width + kLine - 1) / kLine * kLine;
    plane.rows = ring_mcus * plane.down * plane.size;
    plane.left = static_cast<int>(mcus_.left * mcu_width);
    bytes += plane.rows * plane.stride;
  }
  uint8_t* memory = memory_.reserve(bytes + 2 * kLine);
  memory += kLine + (-reinterpret_cast<uintptr_t>(memory) & (kLine - 1));
  for (Plane& plane : planes_)
    plane.data = std::exchange(memory, memory + plane.rows * plane.stride);
  return true;
}

int Decoder::advance(int y) {
  const int mcu_height = planes_[0].down * planes_[0].size;
  for (;; store(scan.next())) {
    const int incomplete = scan.incomplete_row();
    if (incomplete == mcus_.top + mcus_.height) return window_.height;
    const int ready = incomplete * mcu_height - (blends_rows_ ? 1 : 0) - window_.top;
    if (ready > y) return std::min(ready, window_.height);
  }
}

void Decoder::store(const Run& run) {
  // A last group of blocks that is not full would write over the next run's samples.
  const bool overlaps =
      run.count % BlockRow::kGroup != 0 && run.column + run.count < mcus_.left + mcus_.width;
  const int16_t* coefficients = run.coefficients;
  for (int c = 0; c < frame_.component_count; ++c) {
    const Plane& plane = planes_[c];
    for (int down = 0; down < plane.down; ++down, coefficients += plane.across * kCoefficients) {
      const BlockRow blocks{coefficients,
                            run.count * plane.across,
                            plane.across,
                            size_t{kCoefficients} * frame_.blocks(),
                            frame_.components[c].quantisers.data(),
                            plane.size};
      uint8_t* const to = plane.at((run.row * plane.down + down) * plane.size,
                                   run.column * plane.across * plane.size);
      uint8_t* const written = overlaps ? spare_.reserve(8 * plane.stride) : to;
      kernels().inverse_dct(blocks, written, plane.stride);
      for (int y = 0; overlaps && y < plane.size; ++y) {
        std::copy_n(written + y * plane.stride, blocks.count * plane.size, to + y * plane.stride);
      }
    }
  }
}

// From the sample of the window's first pixel on. Beyond the picture, its edges are repeated.
const uint8_t* Decoder::chroma_row(const Plane& plane, int y) const {
  y = std::clamp(y, 0, plane.height - 1);
  if (widening_ == Widening::none) return plane.at(y, window_.left);
  if (window_.left == 0) *plane.at(y, -1) = *plane.at(y, 0);
  if (window_.left + window_.width == planes_[0].width) {
    *plane.at(y, plane.width) = *plane.at(y, plane.width - 1);
  }
  return plane.at(y, window_.left / 2);
}

void Decoder::row(int y, int channels, uint8_t* output) {
  y += window_.top;
  const uint8_t* luma = planes_[0].at(y, window_.left);
  const size_t width = window_.width;
  if (frame_.component_count == 1) {
    if (channels == 3) return kernels().grey_to_rgb(luma, width, output);
    std::copy_n(luma, width, output);
    return;
  }
  const size_t before = bytes_before_row() / 3;  // two pixels share a sample, so both are made
  YccRow samples{luma - before, {}, {}, y % 2 == 1, widening_, width + before};
  for (int c = 0; c < 2; ++c) {
    const int near = half_height_ ? y / 2 : y;
    samples.near[c] = chroma_row(planes_[1 + c], near);
    if (blends_rows_) samples.far[c] = chroma_row(planes_[1 + c], near + (y % 2 == 1 ? 1 : -1));
  }
  kernels().ycc_to_rgb(samples, output - 3 * before);
}

}  // namespace batchfeed::jpeg
