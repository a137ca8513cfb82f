#include "render/resampler.h"

#include <climits>

#include "jpeg/decoder.h"
#include "kernels/kernels.h"
#include "pool/pool.h"

namespace batchfeed {

static_assert(Kernels::kOverrun <= Scratch::kSlack);

namespace {

// Resamples kBand adjacent channels of pixels that are `step` values apart. Zero weights are
// skipped, here and in `down_floats`, so that a NaN spreads no further than the filter.
template <int kBand>
void across_band(const float* input, const Taps& taps, size_t step, float* output) {
  const float* weights = taps.weight.data();
  for (int x = 0; x < taps.size; ++x, weights += taps.count, output += step) {
    const float* pixel = input + taps.start[x] * step;
    float sums[kBand] = {};
    for (int k = 0; k < taps.count; ++k, pixel += step) {
      if (weights[k] == 0) continue;
      for (int c = 0; c < kBand; ++c) sums[c] += pixel[c] * weights[k];
    }
    std::copy_n(sums, kBand, output);
  }
}

}  // namespace

void Resampler::read_from(const jpeg::Window& window) {
  window_ = window.image;
  decoder_ = window.decoder;
  collage_ = nullptr;
  decoded_ = resampled_ = prefetched_ = 0;
}

void Resampler::read_from(const Collage& collage, const Rect& window, int channels) {
  read_from({Image{{window.height, window.width, channels}}});
  collage_ = &collage;
  collage_window_ = window;
}

void Resampler::open(DType dtype, bool down_first) {
  const Image& window = window_;
  dtype_ = dtype;
  down_first_ = down_first;
  values_ = static_cast<size_t>(across.size) * window.channels;
  const bool bytes = dtype == DType::u8;
  if (bytes) {
    across.quantise();
    down.quantise();
    kernels().arrange(across, window.channels);
  }
  pitch_ = (values_ * (bytes ? 1 : sizeof(float)) + Kernels::kOverrun + 63) / 64 * 64;
  size_t places = 1;  // a power of two, which spares a division for each tap
  while (places < static_cast<size_t>(down.count)) places *= 2;
  ring_ = ring_memory_.reserve(pitch_ * places);
  output_ = output_memory_.reserve(values_ * size_of(dtype));
  held_.assign(places, -1);
  rows_.resize(down.count);
}

// A filter of one tap moves bytes many at a time.
void Resampler::pick(const Image& window, const std::vector<int>& columns, int first) {
  read_from({window});
  prefetched_ = INT_MAX;  // the next rows may not be wanted
  across.size = static_cast<int>(columns.size());
  across.count = across.bits = 1;
  across.fixed.assign(columns.size(), 2);
  across.start.resize(columns.size());
  for (size_t x = 0; x < columns.size(); ++x) across.start[x] = std::max(columns[x] - first, 0);
  kernels().arrange(across, window.channels);
  output_ = output_memory_.reserve(columns.size() * window.channels);
}

uint8_t* Resampler::picked(int y) {
  kernels().horizontal(source_row(y), across, window_.channels, output_);
  return output_;
}

uint8_t* Resampler::row(int y) {
  if (dtype_ != DType::u8) {
    down_floats(y);
    return output_;
  }
  if (decoder_) {  // it cannot go back, so rows without weight are made too
    resampled_ = std::max(resampled_, down.start[y]);
    while (resampled_ < down.start[y] + down.count) resampled_across(resampled_++);
  }
  const int16_t* weights = &down.fixed[static_cast<size_t>(y) * down.count];
  int first = 0, end = down.count;
  while (end > 1 && weights[end - 1] == 0) --end;
  while (first + 1 < end && weights[first] == 0) ++first;
  for (int k = first; k < end; ++k) {
    rows_[k] = down_first_ ? source_row(down.start[y] + k) : resampled_across(down.start[y] + k);
  }
  const size_t size = down_first_ ? window_.row_bytes() : values_;
  uint8_t* result = down_first_ ? between_memory_.reserve(size) : output_;
  kernels().vertical(&rows_[first], weights + first, end - first, down.bits, size, result);
  if (down_first_) kernels().horizontal(result, across, window_.channels, output_);
  return output_;
}

const uint8_t* Resampler::resampled_across(int y) {
  const size_t place = y & (held_.size() - 1);
  uint8_t* output = ring_ + place * pitch_;
  if (held_[place] != y) {
    held_[place] = y;
    if (dtype_ == DType::u8) {
      kernels().horizontal(source_row(y), across, window_.channels, output);
    } else {
      across_floats(y, reinterpret_cast<float*>(output));
    }
  }
  return output;
}

const uint8_t* Resampler::decoded_row(int y) {
  if (y >= decoded_) {
    const int64_t start = nanoseconds();
    decoded_ = decoder_->advance(y);
    decode_time += nanoseconds() - start;
  }
  constexpr size_t kMargin = jpeg::Decoder::kMargin;
  uint8_t* row = input_memory_.reserve(window_.row_bytes() + 2 * kMargin) + kMargin;
  decoder_->row(y, window_.channels, row);
  return row;
}

// A window's rows are too short for the CPU to learn that they are read in order.
void Resampler::prefetch(int y) {
  constexpr int kAhead = 2;
  prefetched_ = y + 1;
  if (y + kAhead >= window_.height) return;
  const uint8_t* row = window_.row(y + kAhead);
  for (size_t at = 0, size = window_.row_bytes(); at < size; at += 64) __builtin_prefetch(row + at);
}

// Rows near the end of borrowed memory come from a copy that the kernels may read past. Each
// such row has its own place in it, as several can be in use at once.
const uint8_t* Resampler::source_row(int y) {
  if (decoder_) return decoded_row(y);
  if (collage_) {
    uint8_t* row = input_memory_.reserve(window_.row_bytes());
    collage_->row(collage_window_.top + y, collage_window_.left, window_.width, row);
    return row;
  }
  const uint8_t* row = window_.row(y);
  if (y >= prefetched_) prefetch(y);
  if (static_cast<size_t>(window_.end - row) >= window_.row_bytes() + Kernels::kOverrun) return row;
  const size_t tail = window_.row_bytes() + Kernels::kOverrun;
  const size_t left = window_.end - row;
  uint8_t* place = input_memory_.reserve(tail) + (tail - left);
  return static_cast<uint8_t*>(std::memcpy(place, row, window_.row_bytes()));
}

void Resampler::across_floats(int y, float* output) {
  const size_t channels = window_.channels, size = window_.width * channels;
  auto* input = reinterpret_cast<float*>(input_memory_.reserve(size * sizeof(float)));
  convert(window_.row(y), window_.dtype, input, DType::f32, size);
  size_t c = 0;
  for (; c + 3 <= channels; c += 3) across_band<3>(input + c, across, channels, output + c);
  for (; c < channels; ++c) across_band<1>(input + c, across, channels, output + c);
}

void Resampler::down_floats(int y) {
  sums_.assign(values_, 0.0F);
  for (int k = 0; k < down.count; ++k) {
    const float weight = down.weight[static_cast<size_t>(y) * down.count + k];
    if (weight == 0) continue;
    const auto* input = reinterpret_cast<const float*>(resampled_across(down.start[y] + k));
    for (size_t i = 0; i < values_; ++i) sums_[i] += input[i] * weight;
  }
  convert(sums_.data(), DType::f32, output_, dtype_, values_);
}

}  // namespace batchfeed
