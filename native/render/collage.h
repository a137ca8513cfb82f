// A picture that is put together from others, and whose pixels are made only where they are read.
#pragma once

#include <vector>

#include "base/image.h"

namespace batchfeed {

class Collage {
 public:
  // Starts anew, with the pixel `fill` everywhere.
  void clear(const std::vector<uint8_t>& fill, int width);

  // Lays `image` on top. Its pixels are borrowed.
  void add(const Image& image, int top, int left) { pieces_.push_back({image, top, left}); }

  // Makes `width` pixels of row y, from column `left` on.
  void row(int y, int left, int width, uint8_t* to) const;

 private:
  struct Piece {
    Image image;
    int top, left;
  };

  std::vector<Piece> pieces_;
  std::vector<uint8_t> blank_;  // a row of fill
  size_t pixel_bytes_ = 0;
};

}  // namespace batchfeed
