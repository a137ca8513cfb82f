// Instructions that mix a pixel's channels, or its neighbours.
#include "render/instructions.h"
#include "render/values.h"

namespace batchfeed {
namespace {

template <class T>
T grey_of(const T* rgb) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return luma(rgb);
  } else {
    return saturate<T>(0.299 * static_cast<double>(rgb[0]) + 0.587 * static_cast<double>(rgb[1]) +
                       0.114 * static_cast<double>(rgb[2]));
  }
}

// Replaces the image with one of `channels`, whose pixels `make(old pixel, new pixel)` fills in.
template <class Make>
void remake(Canvas& canvas, int channels, Make make) {
  require(channels > 0, "an image needs a channel");
  const Image from = canvas.pixels();
  const Image to = canvas.replace({from.height, from.width, channels, from.dtype});
  with_type(from.dtype, [&](auto element) {
    const auto* pixel = reinterpret_cast<const decltype(element)*>(from.data);
    auto* result = reinterpret_cast<decltype(element)*>(to.data);
    const size_t step = from.channels;
    for (size_t i = pixel_count(from); i > 0; --i, pixel += step, result += channels)
      make(pixel, result);
  });
}

void grayscale(Canvas& canvas, const Parameters& p) {
  const int channels = p.integer(0);
  require(channels == 1 || channels == 3, "grey has 1 or 3 channels");
  const bool coloured = canvas.shape().channels >= 3;
  remake(canvas, channels, [=](const auto* pixel, auto* result) {
    const auto grey = coloured ? grey_of(pixel) : *pixel;
    result[0] = result[channels / 2] = result[channels - 1] = grey;
  });
}

void select_channels(Canvas& canvas, const Parameters& p) {
  const int available = canvas.shape().channels;
  std::vector<int> chosen(p.rest_count(0));
  for (int i = 0; i < p.rest_count(0); ++i) {
    require(p.integer(i) >= -available && p.integer(i) < available, "there is no such channel");
    chosen[i] = (p.integer(i) + available) % available;
  }
  remake(canvas, p.rest_count(0), [&](const auto* pixel, auto* result) {
    for (const int channel : chosen) *result++ = pixel[channel];
  });
}

void move_vectors(Canvas& canvas, const Parameters& p) {
  require(canvas.shape().channels == 2, "vectors have 2 channels");
  const float a = p.real(0), b = p.real(1), c = p.real(2), d = p.real(3);
  for_blocks<true>(canvas.pixels(), [=](float* vectors, size_t pixels, size_t) {
    for (size_t i = 0; i < 2 * pixels; i += 2) {
      const float x = vectors[i], y = vectors[i + 1];
      vectors[i] = a * x + b * y;
      vectors[i + 1] = c * x + d * y;
    }
  });
}

// Grey images have no colour to change.
template <class Change>
void change_colours(Canvas& canvas, Change change) {
  if (canvas.shape().channels == 1) return;
  require(canvas.shape().channels == 3, "colours have 3 channels");
  for_blocks<true>(canvas.pixels(),
                   [&](float* rgb, size_t pixels, size_t) { change(rgb, pixels); });
}

void blend_with_grey(float* rgb, size_t pixels, float factor, float white, float lowered) {
  for (size_t i = 0; i < 3 * pixels; i += 3) {
    const float grey = 0.299F * rgb[i] + 0.587F * rgb[i + 1] + 0.114F * rgb[i + 2];
    for (size_t c = 0; c < 3; ++c)
      rgb[i + c] = clamped((rgb[i + c] - grey) * factor + grey - lowered, white);
  }
}

template <bool kFloored>
void saturation(Canvas& canvas, const Parameters& p) {
  const float factor = p.real(0), lowered = flooring<kFloored>(canvas);
  change_colours(canvas, [=, white = static_cast<float>(canvas.white)](float* rgb, size_t pixels) {
    cpu::vectorised<blend_with_grey>(rgb, pixels, factor, white, lowered);
  });
}

struct HsvChange {
  float sixths;  // of a turn, in [0, 6)
  float saturation_scale, saturation_shift, value_shift;
  float lowest, highest;  // of the new value
  float grey_shift;       // of the saturation of pixels that have none
};

// With kOnlyHue a pixel keeps its largest and smallest value, even outside 0..white.
template <bool kOnlyHue>
__attribute__((always_inline)) inline void change_hsv_of(float* rgb, size_t pixels,
                                                         HsvChange change) {
  constexpr float kTiny = 1e-30F;
  for (size_t i = 0; i < 3 * pixels; i += 3) {
    const float r = rgb[i], g = rgb[i + 1], b = rgb[i + 2];
    float value = most(r, most(g, b));
    float chroma = value - least(r, least(g, b));
    const float from_red = g - b, from_green = b - r, from_blue = r - g;
    const float rise = value == r ? from_red : value == g ? from_green : from_blue;
    const float sector = value == r ? 6.0F : value == g ? 2.0F : 4.0F;
    const float hue = sector + rise / most(chroma, kTiny) + change.sixths;
    if (!kOnlyHue) {
      const float share = (value > 0 ? chroma : 0) / most(value, kTiny);
      value = least(most(value + change.value_shift, change.lowest), change.highest);
      const float shift = share > 0 ? change.saturation_shift : change.grey_shift;
      chroma = value * clamped(share * change.saturation_scale + shift, 1);
    }
    for (size_t c = 0; c < 3; ++c) {
      const float ahead = hue + static_cast<float>(5 - 2 * c);  // between 2 and 18
      const float k = ahead - (ahead >= 6 ? 6.0F : 0.0F) - (ahead >= 12 ? 6.0F : 0.0F);
      rgb[i + c] = value - chroma * clamped(least(k, 4 - k), 1);
    }
  }
}

void change_hsv(float* rgb, size_t pixels, HsvChange change) {
  if (change.saturation_scale == 1 && change.saturation_shift == 0 && change.value_shift == 0) {
    return change_hsv_of<true>(rgb, pixels, change);
  }
  change_hsv_of<false>(rgb, pixels, change);
}

template <bool kTintsGrey>
void hsv(Canvas& canvas, const Parameters& p) {
  const auto white = static_cast<float>(canvas.white);
  const auto sixths = static_cast<float>(6 * (p.number(0) - std::floor(p.number(0))));
  const float shift = p.real(3) * white;
  const HsvChange change{sixths,
                         p.real(1),
                         p.real(2),
                         shift,
                         shift != 0 ? 0 : -INFINITY,
                         shift != 0 ? white : INFINITY,
                         kTintsGrey ? p.real(2) : 0};
  if (canvas.shape().channels == 1 && shift != 0) {
    map_values(canvas.pixels(), [=](float value, size_t) { return clamped(value + shift, white); });
  }
  change_colours(
      canvas, [&](float* rgb, size_t pixels) { cpu::vectorised<change_hsv>(rgb, pixels, change); });
}

void hsv_gains(Canvas& canvas, const Parameters& p) {
  const auto sixths = static_cast<float>(6 * (p.number(0) - std::round(p.number(0))));
  const HsvGains gains{sixths, p.real(1), p.real(2)};
  require(std::isfinite(sixths) && gains.saturation >= 0 && gains.value >= 0,
          "a gain is out of range");
  const auto white = static_cast<float>(canvas.white);
  const Shape shape = canvas.shape();
  if (shape.channels == 3 && shape.dtype == DType::u8 && gains.suit_bytes()) {
    return canvas.recolour(gains);
  }
  if (shape.channels == 1) {
    map_values(canvas.pixels(),
               [=](float value, size_t) { return clamped(value * gains.value, white); });
  }
  change_colours(canvas, [&](float* rgb, size_t pixels) { gains.apply(rgb, pixels, white); });
}

void sharpen_row(const float* above, const float* row, const float* below, size_t count,
                 size_t step, float factor, float white, float lowered, float* result) {
  for (size_t i = step; i < count - step; ++i) {
    const auto three = [=](const float* line) { return line[i - step] + line[i] + line[i + step]; };
    const float smooth = (three(above) + three(row) + three(below) + 4 * row[i]) / 13;
    result[i - step] = clamped((row[i] - smooth) * factor + smooth - lowered, white);
  }
}

// Blends with a 3x3 smoothing. The outermost pixels stay as they are.
template <bool kFloored>
void sharpness(Canvas& canvas, const Parameters& p) {
  const Image image = canvas.pixels();
  if (image.height < 3 || image.width < 3) return;
  const size_t step = image.channels, count = image.width * step;
  std::vector<float> rows(4 * count);
  const auto held = [&](int y) { return &rows[y % 3 * count]; };
  for (int y = 0; y < image.height; ++y) {
    convert(image.row(y), image.dtype, held(y), DType::f32, count);
    if (y < 2) continue;
    float* result = &rows[3 * count];
    cpu::vectorised<sharpen_row>(held(y - 2), held(y - 1), held(y), count, step, p.real(0),
                                 static_cast<float>(canvas.white), flooring<kFloored>(canvas),
                                 result);
    store_values(result, count - 2 * step, image.dtype, image.row(y - 1) + image.pixel_bytes());
  }
}

}  // namespace

InstructionSet colour_instructions() {
  return {
      {"grayscale", "channels", grayscale},
      {"select_channels", "*channels", select_channels},
      {"saturation", "factor", saturation<false>},
      // The hue is in turns, and the value's shift a share of white.
      {"hsv", "hue saturation_scale saturation_shift value_shift", hsv<true>},
      // Grey pixels stay grey.
      {"hsv_of_colours", "hue saturation_scale saturation_shift value_shift", hsv<false>},
      {"hsv_gains", "hue saturation_scale value_scale", hsv_gains},
      // A 2x2 matrix for the two channels.
      {"move_vectors", "xx xy yx yy", move_vectors},
      {"sharpness", "factor", sharpness<false>},
      // These round bytes down, as other libraries do.
      {"floored_saturation", "factor", saturation<true>},
      {"floored_sharpness", "factor", sharpness<true>},
  };
}

}  // namespace batchfeed
