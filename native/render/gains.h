// YOLO's change of colour: a turn of the hue, and factors on HSV's saturation and value.
#pragma once

#include <cstddef>
#include <cstdint>

namespace batchfeed {

struct HsvGains {
  float sixths;  // of a turn, in -3..3
  float saturation, value;

  // Whether the functions for bytes, which compute in 16 bits, can apply them.
  bool suit_bytes() const { return saturation > 0.07F && saturation < 2.5F && value < 2.5F; }

  // Changes RGB bytes, and stores them interleaved or, if `plane` is not 0, as planes so far apart.
  void apply(const uint8_t* rgb, size_t pixels, uint8_t* to, size_t plane) const;

  // Changes RGB floats in place.
  void apply(float* rgb, size_t pixels, float white) const;
};

}  // namespace batchfeed
