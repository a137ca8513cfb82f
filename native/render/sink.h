// Where finished rows go: a slot of the batch, or a scratch image.
#pragma once

#include <optional>
#include <vector>

#include "base/image.h"
#include "render/gains.h"

namespace batchfeed {

// Memory for one frame. Channels are interleaved, or lie in planes.
struct Slot : Shape {
  uint8_t* data = nullptr;
  size_t plane = 0;            // elements from a channel to the next; 0 if they are interleaved
  bool bypass_caches = false;  // it would have left them by the time it is read

  static Slot of(const Image& image) { return {image, image.data, 0}; }
};

// The gains, for RGB bytes; then value * scale[channel] + bias[channel]. Both may be absent.
struct Scaling {
  std::optional<HsvGains> gains;
  std::vector<float> scale, bias;

  bool empty() const { return !gains && scale.empty(); }
};

// Converts rows to the slot's dtype and layout, scaling them on the way.
class Sink {
 public:
  // Prepares for an image of `shape`, which goes to the slot's top left corner.
  void open(const Slot& slot, const Shape& shape, const Scaling& scaling = {});

  // Stores rows y to y + count - 1, which lie `stride` bytes apart.
  void write(int y, const uint8_t* pixels, int count = 1, size_t stride = 0);

  // Sets the part of the slot that the image does not cover.
  void pad(double value);

 private:
  void store(size_t offset, const uint8_t* pixels, size_t width);
  void store_with_gains(size_t offset, const uint8_t* pixels, size_t width);
  void store_scaled(uint8_t* to, const uint8_t* pixels, size_t width);

  Slot slot_;
  Shape shape_;
  bool scaled_ = false, splits_bytes_ = false;
  std::optional<HsvGains> gains_;
  std::vector<float> scale_, bias_, values_, channel_;
};

}  // namespace batchfeed
