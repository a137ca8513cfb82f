#include "codecs/levels.h"

#include <string>

#include "cpu/cpu.h"

namespace batchfeed {
namespace {

// Rows may be unaligned, and are overwritten with bytes while they are read.
template <class T>
int value_at(const uint8_t* row, size_t place) {
  T value = 0;
  std::memcpy(&value, row + place * sizeof value, sizeof value);
  return value;
}

// The largest value in the channels from `first` to before `stop`.
template <class T>
int largest(const Image image, size_t first, size_t stop) {
  const size_t step = image.channels, count = image.width * step;
  T most = 0;
  for (int y = 0; y < image.height; ++y) {
    const uint8_t* row = image.row(y);
    if (stop - first == step) {
      for (size_t i = 0; i < count; ++i) most = std::max<T>(most, value_at<T>(row, i));
      continue;
    }
    for (size_t c = first; c < stop; ++c) {
      for (size_t i = c; i < count; i += step) most = std::max<T>(most, value_at<T>(row, i));
    }
  }
  return most;
}

// Whether all colours are numbers of `bits` bits that were scaled to 16, as PNG prescribes.
bool is_scaled_up(const Image& image, size_t colours, int bits) {
  const int shift = 16 - bits;
  const int64_t top = (1 << bits) - 1;
  for (int y = 0; y < image.height; ++y) {
    for (size_t i = 0; i < image.row_bytes() / 2; ++i) {
      const int value = value_at<uint16_t>(image.row(y), i), high = value >> shift;
      const bool fits = value == high << shift || std::abs(value - high * 65535LL / top) <= 1;
      if (!fits && i % image.channels < colours) return false;
    }
  }
  return true;
}

// The value of white in a 16-bit picture whose file does not state it.
int white_of(const Image& image, size_t colours, int brightest, const Levels& levels) {
  constexpr int kFull = 65535, kSurelyFull = 1 << 14;
  if (const int bits = levels.significant_bits; bits > 0 && bits < 16) {
    return brightest >> bits != 0 || is_scaled_up(image, colours, bits) ? kFull : (1 << bits) - 1;
  }
  const auto choice = [&] {
    return "; name the bits in use, as in mode='rgb:12' or 'gray:16', or keep the stored values "
           "with mode='unchanged'";
  };
  const auto found = [&] { return "its 16-bit values reach " + std::to_string(brightest); };
  if (levels.bits > 0) {
    if (brightest >> levels.bits == 0) return (1 << levels.bits) - 1;
    throw BadSample(found() + ", but the data set is read as using only " +
                    std::to_string(levels.bits) + " bits" + choice());
  }
  if (brightest == 0 || brightest >= kSurelyFull) return kFull;
  for (const int saturated : {255, 1023, 4095, 16383}) {
    if (brightest == saturated) return saturated;
  }
  throw BadSample(found() + " at most, so it is either dark or uses fewer bits" + choice());
}

void shift_down(const uint8_t* from, size_t count, int shift, uint8_t* to) {
  for (size_t i = 0; i < count; ++i) to[i] = value_at<uint16_t>(from, i) >> shift;
}

// Scales colours of 0..white, and opacities of 0..opaque, to bytes.
template <class T>
void narrow(const Image& image, size_t colours, int white, int opaque) {
  const size_t step = image.channels, count = image.width * step;
  const bool shifts =
      sizeof(T) == 2 && white == opaque && white >= 255 && (white & (white + 1)) == 0;
  const auto scaled = [](int value, int top) {
    return top < 255 ? (value * 255 + top / 2) / top : value * 256 / (top + 1);
  };
  std::vector<uint8_t> bytes(count);
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    if (shifts) {
      cpu::vectorised<shift_down>(row, count, __builtin_ctz(white + 1) - 8, bytes.data());
    } else {
      for (size_t i = 0; i < count; ++i) {
        bytes[i] = scaled(value_at<T>(row, i), i % step < colours ? white : opaque);
      }
    }
    std::memcpy(row, bytes.data(), count);
  }
}

template <class T>
void to_bytes(const Image& image, const Levels& levels) {
  const size_t all = image.channels, colours = all - (levels.alpha == Alpha::none ? 0 : 1);
  const int brightest = cpu::vectorised<largest<T>>(image, size_t{0}, colours);
  const int white = levels.white > 0 ? levels.white : white_of(image, colours, brightest, levels);
  if (brightest > white) {
    throw BadSample("its values reach " + std::to_string(brightest) + ", but its header says " +
                    std::to_string(white) + " at most; read it with mode='unchanged'");
  }
  constexpr int kFull = std::numeric_limits<T>::max();
  const bool full_alpha = colours < all && white < kFull && largest<T>(image, colours, all) > white;
  narrow<T>(image, colours, white, full_alpha ? kFull : white);
}

// The background is white, unless nothing of the picture would show on that.
template <int kColours>
int background_for(const Image& image, bool premultiplied) {
  constexpr int kFaint = 24;  // levels below white
  bool visible = false;
  for (int y = 0; y < image.height; ++y) {
    const uint8_t* pixel = image.row(y);
    for (int x = 0; x < image.width; ++x, pixel += kColours + 1) {
      const int alpha = pixel[kColours], darkest = *std::min_element(pixel, pixel + kColours);
      const int below = premultiplied ? alpha - darkest : (255 - darkest) * alpha / 255;
      if (below >= kFaint) return 255;
      visible = visible || (alpha > 0 && 2 * below < alpha);
    }
  }
  return visible ? 0 : 255;
}

template <int kColours, bool kPremultiplied>
void blend_row(const uint8_t* __restrict from, size_t width, uint16_t background,
               uint8_t* __restrict to) {
  for (size_t x = 0; x < width; ++x, from += kColours + 1, to += kColours) {
    const uint16_t alpha = from[kColours], rest = background * (255 - alpha) + 127;
    for (int c = 0; c < kColours; ++c) {
      to[c] = kPremultiplied ? std::min(from[c] + rest / 255, 255)
                             : static_cast<uint16_t>(from[c] * alpha + rest) / 255;
    }
  }
}

template <int kColours>
void lay_over_background(const Image& image, bool premultiplied) {
  const uint16_t background = background_for<kColours>(image, premultiplied);
  const size_t width = image.width;
  std::vector<uint8_t> blended(width * kColours);
  for (int y = 0; y < image.height; ++y) {
    if (premultiplied) {
      blend_row<kColours, true>(image.row(y), width, background, blended.data());
    } else {
      cpu::vectorised<blend_row<kColours, false>>(image.row(y), width, background, blended.data());
    }
    std::memcpy(image.row(y), blended.data(), blended.size());
  }
}

void repeat_thrice(const uint8_t* grey, size_t width, uint8_t* rgb) {
  for (size_t x = 0; x < width; ++x) rgb[3 * x] = rgb[3 * x + 1] = rgb[3 * x + 2] = grey[x];
}

void grey_to_rgb(Image& image) {
  std::vector<uint8_t> grey(image.width);
  for (int y = 0; y < image.height; ++y) {
    std::memcpy(grey.data(), image.row(y), grey.size());
    cpu::vectorised<repeat_thrice>(grey.data(), grey.size(), image.row(y));
  }
  image.channels = 3;
}

template <class T>
void binarise(const Image image) {
  const size_t width = image.width;
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    for (size_t x = 0; x < width; ++x) row[x] = value_at<T>(row, x) != 0 ? 1 : 0;
  }
}

// Masks are mostly long runs, so each run is looked up once. `class_of` gives -1 for a stray value.
template <size_t kBytes, class Value, class Class, class Name>
void classify(const Image& image, std::string_view remedy, Value value_of, Class class_of,
              Name name_of) {
  const size_t width = image.width;
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = image.row(y);
    for (size_t x = 0, end = 0; x < width; x = end) {
      const uint32_t value = value_of(row + x * kBytes);
      const int found = class_of(value);
      if (found < 0) {
        throw BadSample("it holds " + name_of(value) + " at row " + std::to_string(y) +
                        ", column " + std::to_string(x) + ", " + std::string(remedy));
      }
      end = end_of_repeats(row, x * kBytes, (width - 1) * kBytes, kBytes);
      end = end / kBytes + 1;
      std::memset(row + x, found, end - x);
    }
  }
}

template <class T>
void classify_levels(const Image& image, const ClassTable& table) {
  classify<sizeof(T)>(
      image, table.remedy, [](const uint8_t* pixel) { return value_at<T>(pixel, 0); },
      [&](uint32_t level) { return table.levels[level]; },
      [](uint32_t level) { return std::to_string(level); });
}

template <size_t kBytes>
void classify_colours(const Image& image, const ClassTable& table, const Palette& palette) {
  const auto colour_at = [&](const uint8_t* pixel) -> uint32_t {
    return kBytes == 1 ? palette[*pixel] : pixel[0] << 16 | pixel[1] << 8 | pixel[2];
  };
  const auto class_of = [&](uint32_t colour) { return table.of_colour(colour); };
  classify<kBytes>(image, table.remedy, colour_at, class_of, [](uint32_t colour) {
    return "the colour (" + std::to_string(colour >> 16) + ", " +
           std::to_string(colour >> 8 & 0xFF) + ", " + std::to_string(colour & 0xFF) + ")";
  });
}

}  // namespace

size_t end_of_repeats(const uint8_t* row, size_t at, size_t stop, size_t step) {
  constexpr size_t kWord = 8, kBlock = 64;
  const auto difference = [&](size_t place) {
    uint64_t own = 0, next = 0;
    std::memcpy(&own, row + place, kWord);
    std::memcpy(&next, row + place + step, kWord);
    return own ^ next;
  };
  for (; at + kBlock <= stop; at += kBlock) {
    uint64_t any = 0;
    for (size_t i = 0; i < kBlock; i += kWord) any |= difference(at + i);
    if (any != 0) break;
  }
  while (at + kWord <= stop && difference(at) == 0) at += kWord;
  while (at < stop && row[at] == row[at + step]) ++at;
  return at;
}

int ClassTable::of_colour(uint32_t colour) const {
  const uint32_t *end = colours + colour_count,
                 *found = std::lower_bound(colours, end, colour << 8);
  return found != end && *found >> 8 == colour ? static_cast<int>(*found & 0xFF) : -1;
}

Image as_shown(Image image, const Levels& levels, int channels) {
  if (image.dtype == DType::u16) {
    to_bytes<uint16_t>(image, levels);
  } else if (levels.white > 0 && levels.white != 255) {
    to_bytes<uint8_t>(image, levels);
  }
  image.dtype = DType::u8;
  if (levels.alpha != Alpha::none) {
    const auto lay = image.channels == 4 ? lay_over_background<3> : lay_over_background<1>;
    lay(image, levels.alpha == Alpha::premultiplied);
    --image.channels;
  }
  if (image.channels > channels) rgb_to_grey(image);
  if (image.channels < channels) grey_to_rgb(image);
  return image;
}

Image binarised(Image image) {
  if (image.dtype == DType::u8) {
    cpu::vectorised<binarise<uint8_t>>(image);
  } else {
    binarise<uint16_t>(image);
  }
  image.dtype = DType::u8;
  return image;
}

Image classified(Image image, const ClassTable& table) {
  (image.dtype == DType::u8 ? classify_levels<uint8_t> : classify_levels<uint16_t>)(image, table);
  image.dtype = DType::u8;
  return image;
}

Image classified_by_colour(Image image, const ClassTable& table, const Palette& palette) {
  const auto by_bands = image.channels == 3 ? classify_colours<3> : classify_colours<4>;
  (image.channels == 1 ? classify_colours<1> : by_bands)(image, table, palette);
  image.channels = 1;
  return image;
}

}  // namespace batchfeed
