#include "render/collage.h"

namespace batchfeed {

void Collage::clear(const std::vector<uint8_t>& fill, int width) {
  pieces_.clear();
  pixel_bytes_ = fill.size();
  blank_.resize(width * pixel_bytes_);
  with_pixel_size(pixel_bytes_, [&](auto size) {
    for (size_t at = 0; at < blank_.size(); at += size) std::memcpy(&blank_[at], fill.data(), size);
  });
}

void Collage::row(int y, int left, int width, uint8_t* to) const {
  std::memcpy(to, blank_.data(), width * pixel_bytes_);
  for (const auto& [image, image_top, image_left] : pieces_) {
    const int line = y - image_top, first = std::max(left, image_left);
    const int count = std::min(left + width, image_left + image.width) - first;
    if (line < 0 || line >= image.height || count <= 0) continue;
    const uint8_t* from = image.row(line) + (first - image_left) * pixel_bytes_;
    const size_t bytes = count * pixel_bytes_;
    std::memcpy(to + (first - left) * pixel_bytes_, from, bytes);
    // Parts of rows are too short for the CPU to learn that they are read in order.
    constexpr int kAhead = 2;
    if (line + kAhead >= image.height) continue;
    for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(from + kAhead * image.stride + at);
  }
}

}  // namespace batchfeed
