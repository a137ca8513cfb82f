// One frame on its way through the instructions.
#pragma once

#include <optional>
#include <vector>

#include "codecs/picture.h"
#include "render/axis.h"
#include "render/collage.h"
#include "render/resampler.h"
#include "render/sink.h"

namespace batchfeed {

// Geometry is recorded, not carried out. Pixels are made only when an instruction needs them or
// cannot be folded into the record, so that crop, resize and flip decode one window and take one
// pass. Folding never changes the result, except through a reduced-scale decode.
class Canvas {
 public:
  void open(const Picture& picture, int frame, bool allow_reduction, const DecodeCaches& caches);

  Shape shape() const;
  int frame() const { return frame_; }
  bool keeps_holes() const { return keeps_holes_; }  // see render/holes.h

  // `rect` may reach past the edges. `fill` has one value, or one per channel.
  void crop(const Rect& rect, Border border, const double* fill, int fill_count);
  void flip(bool horizontal, bool vertical);
  void transpose();
  void resize(int height, int width, Filter filter);
  void blur(double sigma, int reach_down, int reach_across);

  // Lays borrowed pixels of the canvas's own form on top, with their corner at (top, left).
  void cover(const Image& image, int top, int left);

  // For RGB bytes.
  void recolour(const HsvGains& gains);

  // Makes values float32, through a scaling that the caller fills in.
  Scaling& rescale();

  // The frame as it is now, in memory of the canvas's own, to be changed in place.
  Image pixels();

  // Continues with a new, uninitialised image. The last result of `pixels` stays readable until
  // the next call of either.
  Image replace(const Shape& shape);

  // Makes the frame's rows, in the top left corner of `slot`.
  void paint(Sink& sink, const Slot& slot);

  // The value of full brightness. It stays when pixels become float32 only to avoid rounding.
  double white = 1;
  int64_t decode_time = 0;  // nanoseconds, summed until the owner clears it

 private:
  void start_from(const Shape& shape);
  Image continue_with(const Image& image);
  bool become_collage();
  Shape unscaled_shape() const;
  void stretch(int height, int width, Filter down, Filter across);
  jpeg::Window fetch(Rect window, int reduction, bool by_rows = false);
  int reduction(const Filter& filter) const;
  void paint_filtered(Sink& sink, const Filter& filter);
  void paint_whole(Sink& sink);
  void paint_gathered(Sink& sink);
  template <class MakeRow>
  void paint_rows(Sink& sink, MakeRow make_row);

  // The source is `picture_`, or then `collage_`, until pixels have been made; `made_` afterwards.
  const Picture* picture_ = nullptr;
  int frame_ = 0;
  Collage collage_;
  Image made_;
  Shape source_;
  bool is_collage_ = false;

  // The record: transpose the source, stretch it if there is a filter, pick by index, scale.
  bool transposed_ = false;
  std::optional<Filter> filter_;
  Filter filter_across_;
  Axis rows_, columns_;
  std::vector<uint8_t> fill_;  // one pixel
  bool untouched_ = true;      // by geometry
  Scaling scaling_;

  bool allow_reduction_ = true, keeps_holes_ = false;
  DecodeCaches caches_;
  Resampler resampler_;
  Sink own_sink_;
  Scratch decoded_, turned_, gathered_, blank_, images_[2];
  int next_image_ = 0;
  std::vector<uint8_t> new_fill_;
  std::vector<int> fill_columns_;
};

}  // namespace batchfeed
