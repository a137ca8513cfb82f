// The hue is never divided out. Measured in units of the chroma, it tells how far each channel
// drops below the largest one, and the new pixel is the new value less a multiple of those drops.
#include "render/gains.h"

#include <array>
#include <cmath>

#include "render/values.h"

namespace batchfeed {
namespace {

template <class T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
T larger(T a, T b) {
  return a > b ? a : b;
}

// Each channel's drop, once the hue has moved by `turn`, which is a multiple of the chroma.
template <class T>
std::array<T, 3> drops_of(T r, T g, T b, T value, T chroma, T turn) {
  const T twice = chroma + chroma, thrice = twice + chroma, four = twice + twice;
  const T whole = thrice + thrice;
  const T from_red = g - b, from_green = twice + b - r, from_blue = four + r - g;
  T hue = value == g ? from_green : from_blue;
  hue = value == r ? from_red : hue;
  hue += turn;
  hue += hue < 0 ? whole : T{0};
  hue -= hue > whole ? whole : T{0};
  const auto distance = [=](T primary) { return larger<T>(hue - primary, primary - hue); };
  const auto within = [=](T drop) { return smaller(larger(drop, T{0}), chroma); };
  return {within(twice - distance(thrice)), within(distance(twice) - chroma),
          within(distance(four) - chroma)};
}

// The new chroma over the old one.
float stretch_of(float value, float new_value, float chroma, float saturation) {
  return new_value * least(saturation * chroma, value) / most(value * chroma, 1e-30F);
}

constexpr size_t kBlock = 128;  // pixels
constexpr int kFraction = 4;    // bits, of levels
constexpr float kStretchOne =
    4096;  // so that a drop times a stretch has kFraction in its high half

uint16_t high_product(uint16_t a, uint16_t b) { return static_cast<uint32_t>(a) * b >> 16; }

// Each loop has one width of numbers, which is what compilers vectorise well.
void change_block(HsvGains gains, const uint8_t* __restrict rgb, uint8_t* __restrict red,
                  uint8_t* __restrict green, uint8_t* __restrict blue) {
  alignas(64) uint8_t planes[3][kBlock], values[kBlock], chromas[kBlock];
  alignas(64) uint16_t tops[kBlock], stretches[kBlock];
  for (size_t i = 0; i < kBlock; ++i) {
    const uint8_t r = rgb[3 * i], g = rgb[3 * i + 1], b = rgb[3 * i + 2];
    planes[0][i] = r, planes[1][i] = g, planes[2][i] = b;
    values[i] = larger(r, larger(g, b));
    chromas[i] = values[i] - smaller(r, smaller(g, b));
  }
  for (size_t i = 0; i < kBlock; ++i) {
    const float value = values[i], top = least(value * gains.value, 255);
    tops[i] = static_cast<int32_t>(top * (1 << kFraction) + (1 << kFraction) / 2.0F);
    stretches[i] =
        static_cast<int32_t>(stretch_of(value, top * kStretchOne, chromas[i], gains.saturation));
  }
  const auto sixths = static_cast<int16_t>(std::lround(gains.sixths * (1 << 13)));
  for (size_t i = 0; i < kBlock; ++i) {
    const auto fine = [](uint8_t level) { return static_cast<int16_t>(level << kFraction); };
    const auto turn = static_cast<int16_t>(static_cast<int16_t>(chromas[i] << 7) * sixths >> 16);
    const auto [r, g, b] = drops_of(fine(planes[0][i]), fine(planes[1][i]), fine(planes[2][i]),
                                    fine(values[i]), fine(chromas[i]), turn);
    const auto level = [top = tops[i], stretch = stretches[i]](int16_t drop) {
      const uint16_t fine_level = top - high_product(drop << 4, stretch);
      return static_cast<uint8_t>(fine_level >> kFraction);
    };
    red[i] = level(r), green[i] = level(g), blue[i] = level(b);
  }
}

void change_bytes(HsvGains gains, const uint8_t* rgb, size_t pixels, uint8_t* to, size_t plane) {
  uint8_t rest[3 * kBlock], planes[3][kBlock];
  for (size_t at = 0; at < pixels; at += kBlock) {
    const size_t count = std::min(kBlock, pixels - at);
    const uint8_t* from = rgb + 3 * at;
    if (count < kBlock) {
      std::fill(std::copy_n(from, 3 * count, rest), std::end(rest), 0);
      from = rest;
    }
    const bool in_place = plane != 0 && count == kBlock;
    uint8_t* red = in_place ? to + at : planes[0];
    const size_t step = in_place ? plane : kBlock;
    change_block(gains, from, red, red + step, red + 2 * step);
    if (plane == 0) {
      for (size_t i = 0; i < count; ++i) {
        for (size_t c = 0; c < 3; ++c) to[3 * (at + i) + c] = planes[c][i];
      }
    } else if (!in_place) {
      for (size_t c = 0; c < 3; ++c) std::copy_n(planes[c], count, to + c * plane + at);
    }
  }
}

}  // namespace

void HsvGains::apply(const uint8_t* rgb, size_t pixels, uint8_t* to, size_t plane) const {
  cpu::vectorised<change_bytes>(*this, rgb, pixels, to, plane);
}

void HsvGains::apply(float* rgb, size_t pixels, float white) const {
  for (; pixels > 0; --pixels, rgb += 3) {
    const float r = rgb[0], g = rgb[1], b = rgb[2], top = most(r, most(g, b));
    const float chroma = top - least(r, least(g, b)), new_top = clamped(top * value, white);
    const float stretch = stretch_of(top, new_top, chroma, saturation);
    const std::array<float, 3> drops = drops_of(r, g, b, top, chroma, sixths * chroma);
    for (size_t c = 0; c < 3; ++c) rgb[c] = new_top - stretch * drops[c];
  }
}

}  // namespace batchfeed
