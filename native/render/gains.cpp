// The hue is never divided out. Measured in units of the chroma, it tells how far each channel
// drops below the largest one, and the new pixel is the new value less a multiple of those drops.
// That stretch is the new value over the larger of the chroma and of value / saturation gain.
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
  const auto distance = [=](T primary) {
    return static_cast<T>(std::abs(static_cast<T>(hue - primary)));
  };
  const auto within = [=](T drop) { return smaller(larger(drop, T{0}), chroma); };
  return {within(twice - distance(thrice)), within(distance(twice) - chroma),
          within(distance(four) - chroma)};
}

constexpr size_t kBlock = 64;  // pixels
constexpr int kFraction = 4;   // bits, of a level
constexpr int kFactorBits = 12;

// The gains for `high_product`.
struct FixedGains {
  explicit FixedGains(const HsvGains& gains)
      : sixths(static_cast<int16_t>(std::lround(gains.sixths * (2 << kFactorBits)))),
        per_saturation(std::lround((1 << kFactorBits) / gains.saturation)),
        value(std::lround(gains.value * (1 << kFactorBits))) {}

  int16_t sixths;
  uint16_t per_saturation, value;
};

uint16_t high_product(uint16_t a, uint16_t b) { return static_cast<uint32_t>(a) * b >> 16; }

uint16_t scaled(int16_t level, uint16_t factor) {
  return high_product(level << (16 - kFactorBits), factor);
}

uint16_t new_value(int16_t value, FixedGains gains) {
  return smaller<uint16_t>(scaled(value, gains.value), 255 << kFraction);
}

uint8_t rounded(uint16_t level) {
  return static_cast<uint16_t>(level + (1 << kFraction) / 2) >> kFraction;
}

// Quotients with kFactorBits, two to a word so that no value has to change its place in a vector.
void divide(const uint16_t* dividends, const uint16_t* divisors, uint16_t* quotients) {
  const auto quotient = [](uint32_t a, uint32_t b) {
    const auto real = [](uint32_t value) {
      return static_cast<float>(static_cast<int32_t>(value));
    };
    return static_cast<uint32_t>(static_cast<int32_t>(real(a << kFactorBits) / real(b)));
  };
  for (size_t i = 0; i < kBlock; i += 2) {
    uint32_t a = 0, b = 0;
    std::memcpy(&a, dividends + i, sizeof a);
    std::memcpy(&b, divisors + i, sizeof b);
    const uint32_t both = quotient(a & 0xFFFF, b & 0xFFFF) | quotient(a >> 16, b >> 16) << 16;
    std::memcpy(quotients + i, &both, sizeof both);
  }
}

void change_block(FixedGains gains, const uint8_t* __restrict rgb, uint8_t* __restrict red,
                  uint8_t* __restrict green, uint8_t* __restrict blue) {
  alignas(64) int16_t drops[3][kBlock];
  alignas(64) uint16_t tops[kBlock], limits[kBlock], stretches[kBlock];
  const uint16_t backwards = gains.sixths < 0 ? 0xFFFF : 0, sixths = std::abs(gains.sixths);
  for (size_t i = 0; i < kBlock; ++i) {
    const auto fine = [&](size_t c) { return static_cast<int16_t>(rgb[3 * i + c] << kFraction); };
    const int16_t r = fine(0), g = fine(1), b = fine(2), value = larger(r, larger(g, b));
    const auto chroma = static_cast<int16_t>(value - smaller(r, smaller(g, b)));
    const auto turn =
        static_cast<int16_t>((high_product(chroma << 3, sixths) ^ backwards) - backwards);
    const std::array<int16_t, 3> own = drops_of(r, g, b, value, chroma, turn);
    drops[0][i] = own[0], drops[1][i] = own[1], drops[2][i] = own[2];
    tops[i] = new_value(value, gains);
    limits[i] = larger<uint16_t>(scaled(value, gains.per_saturation), larger<int16_t>(chroma, 1));
  }
  divide(tops, limits, stretches);
  for (size_t i = 0; i < kBlock; ++i) {
    const auto level = [&](size_t c) {
      return rounded(tops[i] - scaled(drops[c][i], stretches[i]));
    };
    red[i] = level(0), green[i] = level(1), blue[i] = level(2);
  }
}

// Much of a mosaic is grey canvas.
bool is_one_grey(const uint8_t* rgb) {
  uint64_t differences = 0;
  const uint64_t first = rgb[0] * 0x0101'0101'0101'0101U;
  for (size_t at = 0; at < 3 * kBlock; at += sizeof first) {
    uint64_t word = 0;
    std::memcpy(&word, rgb + at, sizeof word);
    differences |= word ^ first;
  }
  return differences == 0;
}

void change_bytes(FixedGains gains, const uint8_t* rgb, size_t pixels, uint8_t* to, size_t plane) {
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
    if (from[0] == from[1] && from[0] == from[3 * kBlock - 1] && is_one_grey(from)) {
      const uint8_t grey = rounded(new_value(static_cast<int16_t>(from[0] << kFraction), gains));
      for (size_t c = 0; c < 3; ++c) std::fill_n(red + c * step, kBlock, grey);
    } else {
      change_block(gains, from, red, red + step, red + 2 * step);
    }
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
  cpu::vectorised<change_bytes>(FixedGains(*this), rgb, pixels, to, plane);
}

void HsvGains::apply(float* rgb, size_t pixels, float white) const {
  for (; pixels > 0; --pixels, rgb += 3) {
    const float r = rgb[0], g = rgb[1], b = rgb[2], top = most(r, most(g, b));
    const float chroma = top - least(r, least(g, b)), new_top = clamped(top * value, white);
    const float stretch = new_top * saturation / most(most(top, chroma * saturation), 1e-30F);
    const std::array<float, 3> drops = drops_of(r, g, b, top, chroma, sixths * chroma);
    for (size_t c = 0; c < 3; ++c) rgb[c] = new_top - stretch * drops[c];
  }
}

}  // namespace batchfeed
