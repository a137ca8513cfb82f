// Affine and perspective warps. Like torchvision's and OpenCV's, they do not antialias.
#include "render/holes.h"
#include "render/instructions.h"
#include "render/values.h"

namespace batchfeed {
namespace {

using Matrix = std::array<double, 9>;

Matrix inverse(const Matrix& m) {
  Matrix result{};
  const auto at = [&](int row, int column) { return m[row % 3 * 3 + column % 3]; };
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      result[j * 3 + i] = at(i + 1, j + 1) * at(i + 2, j + 2) - at(i + 1, j + 2) * at(i + 2, j + 1);
    }
  }
  const double determinant = m[0] * result[0] + m[1] * result[3] + m[2] * result[6];
  for (double& value : result) value /= determinant;
  return result;
}

// Source positions have this many fractional bits, and are limited so that they fit 32.
constexpr int kFraction = 8, kOne = 1 << kFraction;
constexpr double kFar = 1 << 21;

// Where the centres of output row y come from, in source pixel indices.
void trace(const Matrix& m, int y, int width, int32_t* xs, int32_t* ys) {
  const double v = y + 0.5;
  const double x0 = m[1] * v + m[2], y0 = m[4] * v + m[5], w0 = m[7] * v + m[8];
  const double dx = m[0], dy = m[3], dw = m[6];
  const auto fixed = [](double position) {
    position = position > -kFar ? position : -kFar;  // NaN too
    position = position < kFar ? position : kFar;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is positive here, and this vectorises
    return static_cast<int32_t>((position + kFar) * kOne + 0.5) -
           static_cast<int32_t>((kFar + 0.5) * kOne);
  };
  const auto fill_row = [&](auto scale_at) {
    for (int x = 0; x < width; ++x) {
      const double u = x + 0.5, scale = scale_at(u);
      xs[x] = fixed((dx * u + x0) * scale);
      ys[x] = fixed((dy * u + y0) * scale);
    }
  };
  const auto scale_at = [=](double u) {
    const double w = dw * u + w0;
    return 1 / (w > 0 ? w : 0.0);  // beyond the horizon is infinitely far
  };
  if (dw != 0) return fill_row(scale_at);
  fill_row([scale = scale_at(0)](double) { return scale; });  // affine maps need no division
}

// The same, in pixels of a part of the source.
void trace_within(const Matrix& m, Rect part, int y, int width, int32_t* xs, int32_t* ys) {
  trace(m, y, width, xs, ys);
  for (int x = 0; x < width; ++x) xs[x] -= part.left * kOne, ys[x] -= part.top * kOne;
}

struct Source {
  Image image;
  Border border;
  const uint8_t* fill;
  size_t step;  // bytes in a pixel

  bool holds(int y, int x) const {
    return static_cast<unsigned>(y) < static_cast<unsigned>(image.height) &&
           static_cast<unsigned>(x) < static_cast<unsigned>(image.width);
  }

  const uint8_t* at(int y, int x) const {
    if (holds(y, x)) [[likely]]
      return image.row(y) + x * step;
    if (border == Border::constant) return fill;
    y = border_index(y, image.height, border);
    x = border_index(x, image.width, border);
    return image.row(y) + x * step;
  }
};

void sample_nearest(const Source source, const int32_t* xs, const int32_t* ys, int width,
                    uint8_t* to) {
  with_pixel_size(source.step, [&](auto size) {
    for (int x = 0; x < width; ++x) {
      const uint8_t* pixel =
          source.at((ys[x] + kOne / 2) >> kFraction, (xs[x] + kOne / 2) >> kFraction);
      std::memcpy(to + x * size, pixel, size);
    }
  });
}

constexpr int kRun = 64;  // pixels that `sample_run` makes at once

// Bilinear, for pixels of up to four bytes. Each of the four neighbours is fetched as one word, and
// all else is done on vectors of words. Bytes past a pixel's end are carried along, and dropped.
template <int kChannels>
void sample_run(const Source& source, const int32_t* xs, const int32_t* ys, uint8_t* to) {
  const Image image = source.image;
  alignas(64) uint32_t words[4][kRun], results[kRun];
  const auto fetch = [&](int i, std::array<const uint8_t*, 4> pixels) {
    for (int k = 0; k < 4; ++k) std::memcpy(&words[k][i], pixels[k], sizeof(uint32_t));
  };
  int32_t inside = 0, near = 0;
  for (int i = 0; i < kRun; ++i) {
    const auto top = static_cast<uint32_t>(ys[i] >> kFraction);
    const auto left = static_cast<uint32_t>(xs[i] >> kFraction);
    inside += (top < image.height - 1U) & (left < image.width - 1U);
    near += (top + 1 < image.height + 1U) & (left + 1 < image.width + 1U);
  }
  if (near == 0 && source.border == Border::constant) {
    for (int i = 0; i < kRun; ++i) std::memcpy(to + i * kChannels, source.fill, kChannels);
    return;
  }
  for (int i = 0; i < kRun && inside == kRun; ++i) {
    const uint8_t* a = image.row(ys[i] >> kFraction) + (xs[i] >> kFraction) * ptrdiff_t{kChannels};
    fetch(i, {a, a + kChannels, a + image.stride, a + image.stride + kChannels});
  }
  for (int i = 0; i < kRun && inside < kRun; ++i) {
    const int top = ys[i] >> kFraction, left = xs[i] >> kFraction;
    fetch(i, {source.at(top, left), source.at(top, left + 1), source.at(top + 1, left),
              source.at(top + 1, left + 1)});
  }
  for (int i = 0; i < kRun; ++i) {
    const uint32_t right = xs[i] & (kOne - 1), down = ys[i] & (kOne - 1);
    const auto across = [&](int row, int shift) {  // two bytes at once, 16 bits apart
      constexpr uint32_t kTwo = 0xFF00FF;
      return (words[row][i] >> shift & kTwo) * (kOne - right) +
             (words[row + 1][i] >> shift & kTwo) * right;
    };
    const auto blend = [&](uint32_t upper, uint32_t lower) {
      return (upper * kOne + (lower - upper) * down + kOne * kOne / 2) >> 2 * kFraction;
    };
    const auto two_bytes = [&](int shift) {
      const uint32_t upper = across(0, shift), lower = across(2, shift);
      return (blend(upper & 0xFFFF, lower & 0xFFFF) | blend(upper >> 16, lower >> 16) << 16)
             << shift;
    };
    results[i] = two_bytes(0) | two_bytes(8);
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(results);
  for (int i = 0; i < kRun; ++i) {
    for (int k = 0; k < kChannels; ++k) to[i * kChannels + k] = bytes[i * 4 + k];
  }
}

// `xs` and `ys` are filled up to whole runs.
template <int kChannels>
void sample_bytes(const Source source, const int32_t* xs, const int32_t* ys, int width,
                  uint8_t* to) {
  uint8_t last[kRun * kChannels];
  for (int x = 0; x < width; x += kRun, to += sizeof last) {
    const bool is_whole = width - x >= kRun;
    sample_run<kChannels>(source, xs + x, ys + x, is_whole ? to : last);
    if (!is_whole) std::copy_n(last, (width - x) * kChannels, to);
  }
}

void blend_rows(const uint8_t* upper, const uint8_t* lower, size_t count, int down, uint16_t* to) {
  for (size_t i = 0; i < count; ++i) to[i] = upper[i] * (kOne - down) + lower[i] * down;
}

// A warp that only scales and shifts, of bytes. Every row uses the same columns, so they are
// looked up once and the two axes blended apart. The result is that of the general code.
template <int kChannels>
void warp_upright(const Source source, const Matrix& backward, bool blends, const Image& to) {
  const Image& from = source.image;
  const int width = to.width, rounding = blends ? 0 : kOne / 2;
  const size_t count = from.row_bytes();
  std::vector<int32_t> xs(width), ys(width), lefts(width), rights(width);
  cpu::vectorised<trace>(backward, 0, width, xs.data(), ys.data());
  const auto offset = [&](int x) {
    x = border_index(x, from.width, source.border);
    return (x < 0 ? from.width : x) * kChannels;  // the fill follows the row
  };
  for (int x = 0; x < width; ++x) {
    lefts[x] = offset((xs[x] + rounding) >> kFraction);
    rights[x] = offset((xs[x] >> kFraction) + 1);
  }
  std::vector<uint8_t> blank(count);
  std::vector<uint16_t> blended(count + kChannels);
  for (size_t i = 0; i < count; ++i) blank[i] = source.fill[i % kChannels];
  for (int k = 0; k < kChannels; ++k) blended[count + k] = source.fill[k] * kOne;
  const auto row = [&](int y) {
    y = border_index(y, from.height, source.border);
    return y < 0 ? blank.data() : from.row(y);
  };
  const uint16_t* line = blended.data();
  const int32_t *across = xs.data(), *left = lefts.data(), *right = rights.data();
  for (int y = 0; y < to.height; ++y) {
    int32_t unused = 0, position = 0;
    cpu::vectorised<trace>(backward, y, 1, &unused, &position);
    const int top = (position + rounding) >> kFraction;
    cpu::vectorised<blend_rows>(row(top), row(top + 1), count, blends ? position & (kOne - 1) : 0,
                                blended.data());
    uint8_t* pixel = to.row(y);
    for (int x = 0; x < width; ++x, pixel += kChannels) {
      const uint16_t *a = line + left[x], *b = line + right[x];
      const int weight = across[x] & (kOne - 1);
      for (int k = 0; k < kChannels; ++k) {
        const int sum = a[k] * kOne + (blends ? (b[k] - a[k]) * weight : 0);
        pixel[k] = static_cast<uint8_t>((sum + kOne * kOne / 2) >> (2 * kFraction));
      }
    }
  }
}

// Weights for the pixels at -1, 0, 1 and 2. The cubic is OpenCV's and PyTorch's.
std::array<float, 4> weights_at(int32_t position, bool cubic) {
  const float t = static_cast<float>(position & (kOne - 1)) / kOne, s = 1 - t;
  if (!cubic) return {0, s, t, 0};
  const auto near = [](float d) { return (1.25F * d - 2.25F) * d * d + 1; };
  return {-0.75F * t * s * s, near(t), near(s), -0.75F * s * t * t};
}

template <class T>
void sample_any(const Source source, const int32_t* xs, const int32_t* ys, int width, bool cubic,
                float* to) {
  const int channels = source.image.channels;
  for (int x = 0; x < width; ++x, to += channels) {
    const std::array<float, 4> down = weights_at(ys[x], cubic), across = weights_at(xs[x], cubic);
    std::fill_n(to, channels, 0.0F);
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 4; ++j) {
        const float weight = down[i] * across[j];
        if (weight == 0) continue;
        const uint8_t* pixel =
            source.at((ys[x] >> kFraction) + i - 1, (xs[x] >> kFraction) + j - 1);
        for (int k = 0; k < channels; ++k) {
          to[k] += static_cast<float>(reinterpret_cast<const T*>(pixel)[k]) * weight;
        }
      }
    }
  }
}

// Pillow's weights for the pixels at -1, 0, 1 and 2, at each fraction of a pixel.
using PillowWeights = std::array<std::array<float, 4>, kOne>;

PillowWeights pillow_weights(bool cubic) {
  PillowWeights table{};
  for (int i = 0; i < kOne; ++i) {
    const float t = static_cast<float>(i) / kOne, s = 1 - t;
    table[i] = {0, s, t, 0};
    if (cubic) table[i] = {-t * s * s, (t - 2) * t * t + 1, (s - 2) * s * s + 1, -s * t * t};
  }
  return table;
}

constexpr int kMargin = 2, kLanes = 4;

// Copies bytes with their edges repeated and four values to a pixel, so that a tap is one vector.
template <int kChannels, class T>
void widen_pixels(const Image from, const Image to) {
  for (int y = 0; y < to.height; ++y) {
    const uint8_t* row = from.row(std::clamp(y - kMargin, 0, from.height - 1));
    auto* wide = reinterpret_cast<T*>(to.row(y));
    for (int x = 0; x < to.width; ++x, wide += kLanes) {
      const uint8_t* pixel = row + std::clamp(x - kMargin, 0, from.width - 1) * kChannels;
      for (int k = 0; k < kLanes; ++k) wide[k] = k < kChannels ? pixel[k] : 0;
    }
  }
}

template <int kChannels, class T>
void sample_like_pillow(const Image wide, const uint8_t* fill, const PillowWeights* weights,
                        const int32_t* xs, const int32_t* ys, int width, uint8_t* to) {
  using Pixel = float __attribute__((vector_size(kLanes * sizeof(float))));
  const auto inside = [](int32_t position, int side) {
    return static_cast<uint32_t>((position + kOne / 2) >> kFraction) <
           static_cast<uint32_t>(side - 2 * kMargin);
  };
  for (int x = 0; x < width; ++x, to += kChannels) {
    if (!inside(xs[x], wide.width) || !inside(ys[x], wide.height)) {
      std::memcpy(to, fill, kChannels);
      continue;
    }
    const auto &down = (*weights)[ys[x] & (kOne - 1)], &across = (*weights)[xs[x] & (kOne - 1)];
    const uint8_t* corner = wide.row((ys[x] >> kFraction) + kMargin - 1) +
                            ((xs[x] >> kFraction) + kMargin - 1) * kLanes * sizeof(T);
    float sums[4 * kLanes];
#pragma GCC unroll 1  // which leaves it to the vectoriser
    for (int k = 0; k < 4 * kLanes; ++k) {
      const auto tap = [&](int i) {
        return static_cast<float>(reinterpret_cast<const T*>(corner + i * wide.stride)[k]) *
               down[i];
      };
      sums[k] = (tap(0) + tap(1)) + (tap(2) + tap(3));
    }
    Pixel taps[4];
    std::memcpy(taps, sums, sizeof taps);
    Pixel value = (taps[0] * across[0] + taps[1] * across[1]) +
                  (taps[2] * across[2] + taps[3] * across[3]) + 1e-3F;  // flat areas stay flat
    value = value > 0 ? value : 0;
    value = value < 255 ? value : 255;
    for (int k = 0; k < kChannels; ++k) to[k] = static_cast<uint8_t>(value[k]);
  }
}

template <int kChannels, class T = float>
void warp_like_pillow(const Source source, const Matrix& backward, bool cubic, const Image& to) {
  static const PillowWeights weights[] = {pillow_weights(false), pillow_weights(true)};
  thread_local Scratch memory;
  const Image& from = source.image;
  // Floats are quicker to sample, while they fit the processor's caches. The result is the same.
  constexpr DType kType = std::is_same_v<T, float> ? DType::f32 : DType::u8;
  if (kType == DType::f32 && pixel_count(from) > 1 << 18) {
    return warp_like_pillow<kChannels, uint8_t>(source, backward, cubic, to);
  }
  const Image wide =
      Image::allocate({from.height + 2 * kMargin, from.width + 2 * kMargin, kLanes, kType}, memory);
  cpu::vectorised<widen_pixels<kChannels, T>>(from, wide);
  std::vector<int32_t> xs(to.width), ys(to.width);
  for (int y = 0; y < to.height; ++y) {
    cpu::vectorised<trace>(backward, y, to.width, xs.data(), ys.data());
    cpu::vectorised<sample_like_pillow<kChannels, T>>(wide, source.fill, &weights[cubic], xs.data(),
                                                      ys.data(), to.width, to.row(y));
  }
}

// The part of a source that an output of this size reads, if its border is constant.
Rect seen_part(const Matrix& m, int height, int width, const Shape& source) {
  const Rect whole{0, 0, source.height, source.width};
  double left = kFar, right = -kFar, top = kFar, bottom = -kFar;
  for (const int y : {0, height}) {
    for (const int x : {0, width}) {
      const double w = m[6] * x + m[7] * y + m[8];
      const double u = (m[0] * x + m[1] * y + m[2]) / w, v = (m[3] * x + m[4] * y + m[5]) / w;
      if (!(w > 0 && std::isfinite(u + v))) return whole;
      left = std::min(left, u), right = std::max(right, u);
      top = std::min(top, v), bottom = std::max(bottom, v);
    }
  }
  const auto pixel = [](double place, int side) {
    return static_cast<int>(std::clamp(place, 0.0, side - 1.0));
  };
  constexpr int kReach = 3;  // of the cubic filter, and of rounding
  Rect part{pixel(top - kReach, source.height), pixel(left - kReach, source.width)};
  part.height = pixel(bottom + kReach, source.height) + 1 - part.top;
  part.width = pixel(right + kReach, source.width) + 1 - part.left;
  // Cutting costs a copy of pixels that are made already.
  return 4 * pixel_count({part.height, part.width}) < 3 * pixel_count(source) ? part : whole;
}

template <bool kLikePillow>
void warp_with(Canvas& canvas, const Parameters& p, Interpolation interpolation,
               const double* colour, int colour_count) {
  const int height = p.integer(0), width = p.integer(1);
  require(height > 0 && width > 0, "a warp cannot be empty");
  Matrix forward{};
  for (int i = 0; i < 9; ++i) forward[i] = p.number(2 + i);
  const Matrix backward = inverse(forward);
  const Border border = p.choice(12, Border::symmetric);
  const bool upright = backward[1] == 0 && backward[3] == 0 && backward[6] == 0 && backward[7] == 0;

  Rect seen;
  if (!kLikePillow && !upright && border == Border::constant) {
    seen = seen_part(backward, height, width, canvas.shape());
    if (pixel_count({seen.height, seen.width}) < pixel_count(canvas.shape())) {
      canvas.crop(seen, Border::edge, nullptr, 0);
    }
  }
  const Image from = canvas.pixels();
  std::vector<uint8_t> fill;
  make_pixel(colour, colour_count, from, fill);
  fill.resize(fill.size() + sizeof(uint32_t));  // for `sample_run`
  const Source source{from, border, fill.data(), from.pixel_bytes()};
  const Image to = canvas.replace({height, width, from.channels, from.dtype});
  if (kLikePillow && from.dtype == DType::u8 && interpolation != Interpolation::nearest &&
      border == Border::constant) {
    const bool cubic = interpolation == Interpolation::bicubic;
    if (from.channels == 3) return warp_like_pillow<3>(source, backward, cubic, to);
    if (from.channels == 1) return warp_like_pillow<1>(source, backward, cubic, to);
  }
  const bool bytes = interpolation == Interpolation::bilinear && from.dtype == DType::u8;
  if (upright && from.dtype == DType::u8 && interpolation <= Interpolation::bilinear) {
    if (from.channels == 3) return warp_upright<3>(source, backward, bytes, to);
    if (from.channels == 1) return warp_upright<1>(source, backward, bytes, to);
  }
  const int traced = (width + kRun - 1) / kRun * kRun;
  std::vector<int32_t> xs(traced), ys(traced);
  std::vector<float> values(static_cast<size_t>(width) * from.channels);
  for (int y = 0; y < height; ++y) {
    cpu::vectorised<trace_within>(backward, seen, y, traced, xs.data(), ys.data());
    if (interpolation == Interpolation::nearest) {
      sample_nearest(source, xs.data(), ys.data(), width, to.row(y));
    } else if (bytes && from.channels == 3) {
      cpu::vectorised<sample_bytes<3>>(source, xs.data(), ys.data(), width, to.row(y));
    } else if (bytes && from.channels == 1) {
      cpu::vectorised<sample_bytes<1>>(source, xs.data(), ys.data(), width, to.row(y));
    } else {
      with_type(from.dtype, [&](auto element) {
        sample_any<decltype(element)>(source, xs.data(), ys.data(), width,
                                      interpolation == Interpolation::bicubic, values.data());
      });
      store_values(values.data(), values.size(), to.dtype, to.row(y));
    }
  }
}

template <bool kLikePillow>
void warp(Canvas& canvas, const Parameters& p) {
  const Interpolation interpolation = p.choice(11, Interpolation::bicubic);
  if (interpolation == Interpolation::nearest || !may_have_holes(canvas)) {
    return warp_with<kLikePillow>(canvas, p, interpolation, p.rest(13), p.rest_count(13));
  }
  const bool has_outside = p.choice(12, Border::symmetric) == Border::constant;
  resample_around_holes(canvas, has_outside, [&](Canvas& map, bool nearest, double outside) {
    warp_with<false>(map, p, nearest ? Interpolation::nearest : interpolation, &outside, 1);
  });
}

}  // namespace

InstructionSet warp_instructions() {
  return {
      // The 3x3 matrix maps old coordinates to new ones.
      {"warp", "height width xx xy x0 yx yy y0 wx wy w0 interpolation border *fill", warp<false>},
      // For bytes, Pillow's: its cubic, a hard edge against the fill, and rounding down.
      {"pillow_warp", "height width xx xy x0 yx yy y0 wx wy w0 interpolation border *fill",
       warp<true>},
  };
}

}  // namespace batchfeed
