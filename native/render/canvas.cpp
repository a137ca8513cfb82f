#include "render/canvas.h"

#include <climits>
#include <utility>

#include "base/errors.h"
#include "pool/pool.h"

namespace batchfeed {
namespace {

Image transposed(const Image& image, Scratch& scratch) {
  const Image result =
      Image::allocate({image.width, image.height, image.channels, image.dtype}, scratch);
  with_pixel_size(image.pixel_bytes(), [&](auto size) {
    constexpr int kBand = 32;  // source rows in the cache at once
    for (int band = 0; band < image.height; band += kBand) {
      const int end = std::min(band + kBand, image.height);
      for (int x = 0; x < image.width; ++x) {
        for (int y = band; y < end; ++y) {
          std::memcpy(result.row(x) + y * size, image.row(y) + x * size, size);
        }
      }
    }
  });
  return result;
}

// The first source pixel that an unfiltered axis uses, and how far its use extends.
std::pair<int, int> used_range(const Axis& axis) {
  int low = INT_MAX, high = 0;
  for (const int index : axis.index) {
    low = std::min(low, index < 0 ? INT_MAX : index);
    high = std::max(high, index);
  }
  return {low, high - low + 1};
}

}  // namespace

void Canvas::open(const Picture& picture, int frame, bool allow_reduction,
                  const DecodeCaches& caches) {
  caches_ = caches;
  picture_ = &picture;
  frame_ = frame;
  allow_reduction_ = allow_reduction;
  keeps_holes_ = picture.keeps_holes;
  white = white_of(picture.shape.dtype);
  start_from(picture.shape);
  if (picture.transposed()) transpose();
  // EXIF numbers the four flips 1 to 4, and again 5 to 8 after a transposition.
  const int flips = (picture.orientation - 1) % 4;
  flip(flips == 1 || flips == 2, flips >= 2);
}

void Canvas::start_from(const Shape& shape) {
  source_ = shape;
  is_collage_ = transposed_ = false;
  filter_.reset();
  rows_.reset(shape.height);
  columns_.reset(shape.width);
  untouched_ = true;
  scaling_.gains.reset();
  scaling_.scale.clear();
  scaling_.bias.clear();
}

Shape Canvas::unscaled_shape() const {
  const bool unrounded = filter_ && filter_->convention != Convention::centres;
  return {rows_.size(), columns_.size(), source_.channels, unrounded ? DType::f32 : source_.dtype};
}

Shape Canvas::shape() const {
  Shape shape = unscaled_shape();
  if (!scaling_.scale.empty()) shape.dtype = DType::f32;
  return shape;
}

Scaling& Canvas::rescale() {
  if (!scaling_.scale.empty()) pixels();
  scaling_.scale.assign(source_.channels, 1);
  scaling_.bias.assign(source_.channels, 0);
  return scaling_;
}

void Canvas::recolour(const HsvGains& gains) {
  if (!scaling_.empty()) pixels();
  scaling_.gains = gains;
}

void Canvas::cover(const Image& image, int top, int left) {
  if (become_collage()) return collage_.add(image, top, left);
  const Image to = pixels().window({top, left, image.height, image.width});
  for (int y = 0; y < to.height; ++y) std::memcpy(to.row(y), image.row(y), to.row_bytes());
}

// Pixels in memory that have only been shifted onto a fill are a collage of one piece.
bool Canvas::become_collage() {
  if (filter_ || transposed_ || !scaling_.empty()) return false;
  if (is_collage_) return untouched_;
  if (!picture_ || picture_->format != Format::raw) return false;
  const std::optional<int> top = rows_.shift(source_.height), left = columns_.shift(source_.width);
  if (!top || !left) return false;
  fill_.resize(source_.pixel_bytes());  // it is unset if none of it shows
  collage_.clear(fill_, columns_.size());
  collage_.add(fetch({0, 0, source_.height, source_.width}, 1).image, *top, *left);
  picture_ = nullptr;
  start_from(shape());
  is_collage_ = true;
  return true;
}

void Canvas::crop(const Rect& rect, Border border, const double* fill, int fill_count) {
  require(rect.height > 0 && rect.width > 0, "a crop cannot be empty");
  if (!scaling_.empty()) pixels();
  const bool inside = rect.top >= 0 && rect.left >= 0 && rect.top + rect.height <= rows_.size() &&
                      rect.left + rect.width <= columns_.size();
  if (!inside && border == Border::constant) {
    make_pixel(fill, fill_count, shape(), new_fill_);
    if (new_fill_ != fill_ && (rows_.has_fill() || columns_.has_fill())) pixels();
    fill_ = new_fill_;
  }
  rows_.crop(rect.top, rect.height, border);
  columns_.crop(rect.left, rect.width, border);
  untouched_ = false;
}

void Canvas::flip(bool horizontal, bool vertical) {
  if (horizontal) columns_.flip();
  if (vertical) rows_.flip();
  untouched_ = untouched_ && !horizontal && !vertical;
}

void Canvas::transpose() {
  if (filter_) pixels();  // the two passes round, so their order shows
  std::swap(rows_, columns_);
  transposed_ = !transposed_;
  untouched_ = false;
}

void Canvas::resize(int height, int width, Filter filter) {
  require(height > 0 && width > 0, "a resize cannot be empty");
  if (height == rows_.size() && width == columns_.size()) return;
  if (filter.interpolation == Interpolation::nearest) {
    rows_.resize_nearest(height, filter.convention);
    columns_.resize_nearest(width, filter.convention);
    untouched_ = false;
  } else {
    stretch(height, width, filter, filter);
  }
}

void Canvas::blur(double sigma, int reach_down, int reach_across) {
  require(sigma > 0 && reach_down >= 0 && reach_across >= 0, "a blur needs a width");
  const auto gaussian = [&](int reach) {
    return Filter{Interpolation::gaussian, false, Convention::centres, sigma, reach};
  };
  stretch(rows_.size(), columns_.size(), gaussian(reach_down), gaussian(reach_across));
}

void Canvas::stretch(int height, int width, Filter down, Filter across) {
  if (filter_ || !rows_.is_run() || !columns_.is_run() || !scaling_.empty()) pixels();
  filter_ = down;
  filter_across_ = across;
  rows_.stretch_to(height);
  columns_.stretch_to(width);
  untouched_ = false;
}

Image Canvas::pixels() {
  if (untouched_ && !picture_ && !is_collage_ && scaling_.empty()) return made_;
  const Image image = Image::allocate(shape(), images_[next_image_]);
  paint(own_sink_, Slot::of(image));
  return continue_with(image);
}

Image Canvas::replace(const Shape& shape) {
  return continue_with(Image::allocate(shape, images_[next_image_]));
}

Image Canvas::continue_with(const Image& image) {
  made_ = image;
  next_image_ ^= 1;
  picture_ = nullptr;
  start_from(image);
  return made_;
}

// `window` is in the canvas's orientation. Only `by_rows` may it be left to a decoder.
jpeg::Window Canvas::fetch(Rect window, int reduction, bool by_rows) {
  if (transposed_) window = {window.left, window.top, window.width, window.height};
  jpeg::Window result;
  if (picture_) {
    const bool timed = picture_->format != Format::raw;
    const int64_t start = timed ? nanoseconds() : 0;
    result = picture_->open(frame_, window, reduction, decoded_, caches_);
    if (transposed_ || !by_rows) result = {result.whole(decoded_)};
    if (timed) decode_time += nanoseconds() - start;
  } else if (is_collage_) {
    result.image =
        Image::allocate({window.height, window.width, source_.channels, source_.dtype}, decoded_);
    for (int y = 0; y < window.height; ++y) {
      collage_.row(window.top + y, window.left, window.width, result.image.row(y));
    }
  } else {
    result.image = made_.window(window);
  }
  if (transposed_) result.image = transposed(result.image, turned_);
  return result;
}

// The decoder may shrink a JPEG while twice the output's resolution remains on both axes.
int Canvas::reduction(const Filter& filter) const {
  if (!allow_reduction_ || !picture_ || !picture_->reducible() || !filter.antialias) return 1;
  const int ratio = std::min(rows_.stretch.span / rows_.stretch.length,
                             columns_.stretch.span / columns_.stretch.length);
  int factor = 1;
  while (factor < 8 && ratio >= 4 * factor) factor *= 2;
  return factor;
}

void Canvas::paint(Sink& sink, const Slot& slot) {
  sink.open(slot, unscaled_shape(), scaling_);
  if (untouched_) {
    paint_whole(sink);
  } else if (rows_.is_all_fill() || columns_.is_all_fill()) {
    std::fill(rows_.index.begin(), rows_.index.end(), -1);
    paint_rows(sink, [](int) -> uint8_t* { return nullptr; });
  } else if (filter_) {
    paint_filtered(sink, *filter_);
  } else {
    paint_gathered(sink);
  }
}

void Canvas::paint_whole(Sink& sink) {
  const jpeg::Window whole = fetch({0, 0, source_.height, source_.width}, 1, true);
  if (!whole.decoder) return sink.write(0, whole.image.data, source_.height, whole.image.stride);
  resampler_.read_from(whole);
  for (int y = 0; y < source_.height; ++y) sink.write(y, resampler_.source_row(y));
  decode_time += std::exchange(resampler_.decode_time, 0);
}

// Sends `make_row(y)` to the sink for each row that is not fill, after filling its gaps.
template <class MakeRow>
void Canvas::paint_rows(Sink& sink, MakeRow make_row) {
  const size_t width = columns_.size();
  fill_columns_.clear();
  for (int x = 0; x < columns_.size(); ++x) {
    if (columns_.index[x] < 0) fill_columns_.push_back(x);
  }
  with_pixel_size(unscaled_shape().pixel_bytes(), [&](auto size) {
    uint8_t* blank = nullptr;
    for (int y = 0; y < rows_.size(); ++y) {
      if (rows_.index[y] >= 0) {
        uint8_t* row = make_row(y);
        for (const int x : fill_columns_) std::memcpy(row + x * size, fill_.data(), size);
        sink.write(y, row);
        continue;
      }
      if (!blank) {
        blank = blank_.reserve(width * size);
        for (size_t x = 0; x < width; ++x) std::memcpy(blank + x * size, fill_.data(), size);
      }
      sink.write(y, blank);
    }
  });
}

void Canvas::paint_filtered(Sink& sink, const Filter& filter) {
  const int factor = reduction(filter);
  Taps& across = resampler_.across;
  Taps& down = resampler_.down;
  across.build(columns_.stretch, columns_.index, filter_across_, factor);
  down.build(rows_.stretch, rows_.index, filter, factor);
  // Clamping between the passes makes their order show with bicubic, so this is Pillow 13's rule.
  const int rows_lost = rows_.stretch.span - rows_.stretch.length;
  const int columns_lost = columns_.stretch.span - columns_.stretch.length;
  const bool down_first = rows_lost > 0 && rows_lost > 2 * columns_lost;
  const DType dtype = unscaled_shape().dtype;
  const bool by_rows =
      dtype == DType::u8 && !down_first && std::is_sorted(down.start.begin(), down.start.end());
  const Rect window{down.first, across.first, down.extent, across.extent};
  if (is_collage_ && !transposed_ && dtype == DType::u8 && !down_first) {
    resampler_.read_from(collage_, window, source_.channels);
  } else {
    resampler_.read_from(fetch(window, factor, by_rows));
  }
  resampler_.open(dtype, down_first);
  paint_rows(sink, [&](int y) { return resampler_.row(y); });
  decode_time += std::exchange(resampler_.decode_time, 0);
}

void Canvas::paint_gathered(Sink& sink) {
  const std::pair<int, int> down = used_range(rows_), across = used_range(columns_);
  const Image window = fetch({down.first, across.first, down.second, across.second}, 1).image;
  const auto source_row = [&](int y) { return window.row(rows_.index[y] - down.first); };
  if (columns_.is_run() && columns_.index.front() == across.first) {
    return paint_rows(sink, source_row);  // there are no gaps to fill, so nothing writes to it
  }
  constexpr int kWorthArranging = 48;  // rows
  if (window.dtype == DType::u8 && rows_.size() >= kWorthArranging) {
    resampler_.pick(window, columns_.index, across.first);
    return paint_rows(sink, [&](int y) { return resampler_.picked(rows_.index[y] - down.first); });
  }
  uint8_t* row = gathered_.reserve(unscaled_shape().row_bytes());
  paint_rows(sink, [&](int y) {
    with_pixel_size(window.pixel_bytes(), [&](auto size) {
      const uint8_t* from = source_row(y);
      const int left = across.first;
      uint8_t* to = row;
      for (const int x : columns_.index) {
        std::memcpy(to, from + std::max(x - left, 0) * size, size);
        to += size;
      }
    });
    return row;
  });
}

}  // namespace batchfeed
