// Instructions that put something onto the image: noise, colour, or another row's pixels.
#include "base/hash.h"
#include "render/holes.h"
#include "render/instructions.h"
#include "render/values.h"

namespace batchfeed {
namespace {

// The normal distribution's quantiles at the middles of 65,536 equal steps: up to 4.3 deviations.
const std::vector<float>& normal_quantiles() {
  static const std::vector<float> table = [] {
    constexpr size_t kHalf = 1 << 15;
    std::vector<float> quantiles(2 * kHalf);
    double x = 0;
    for (size_t i = 0; i < kHalf; ++i) {
      const double mass = (static_cast<double>(i) + 0.5) / kHalf;  // within -x..x
      for (int newton = 0; newton < 6; ++newton) {
        x -= (std::erf(x * M_SQRT1_2) - mass) / (M_2_SQRTPI * M_SQRT1_2 * std::exp(-x * x / 2));
      }
      quantiles[kHalf + i] = static_cast<float>(x);
      quantiles[kHalf - 1 - i] = static_cast<float>(-x);
    }
    return quantiles;
  }();
  return table;
}

// Sixteen random bits at a time. Each frame of a clip has its own.
class RandomWords {
 public:
  RandomWords(uint64_t key, int frame) : key_(fold(key, frame)) {}

  uint16_t next() {
    bits_ = count_ % 4 == 0 ? fold(key_, count_ / 4) : bits_ >> 16;
    ++count_;
    return static_cast<uint16_t>(bits_);
  }

 private:
  uint64_t key_, count_ = 0, bits_ = 0;
};

void noise(Canvas& canvas, const Parameters& p) {
  const auto white = static_cast<float>(canvas.white);
  const float mean = p.real(0) * white, deviation = p.real(1) * white;
  const bool clamp = p.flag(2);
  RandomWords words(p.key(3), canvas.frame());
  const float* normal = normal_quantiles().data();
  const Image image = canvas.pixels();
  for_blocks<true>(image, [&](float* values, size_t pixels, size_t) {
    for (size_t i = 0; i < pixels * image.channels; ++i) {
      const float value = values[i] + mean + deviation * normal[words.next()];
      values[i] = clamp ? clamped(value, white) : value;
    }
  });
}

// The part of `rect` that lies in an image of `shape`; it may be empty.
Rect within(const Rect& rect, const Shape& shape) {
  const int top = std::clamp(rect.top, 0, shape.height),
            left = std::clamp(rect.left, 0, shape.width);
  return {top, left, std::clamp(rect.top + rect.height, top, shape.height) - top,
          std::clamp(rect.left + rect.width, left, shape.width) - left};
}

Image row_of(const Image& image, int y) { return image.window({y, 0, 1, image.width}); }

void erase(Canvas& canvas, const Parameters& p) {
  const Image image = canvas.pixels();
  const Image area = image.window(within(p.rect(0), image));
  std::vector<uint8_t> colour;
  make_pixel(p.rest(4), p.rest_count(4), area, colour);
  with_pixel_size(colour.size(), [&](auto size) {
    for (int y = 0; y < area.height; ++y) {
      for (int x = 0; x < area.width; ++x) std::memcpy(area.row(y) + x * size, colour.data(), size);
    }
  });
}

// Floats get standard normal noise, which suits normalised images; integers any level.
void erase_randomly(Canvas& canvas, const Parameters& p) {
  const Image image = canvas.pixels();
  const Image area = image.window(within(p.rect(0), image));
  RandomWords words(p.key(4), canvas.frame());
  const float* normal = normal_quantiles().data();
  const auto level = static_cast<float>(canvas.white / 65535);
  for (int y = 0; y < area.height; ++y) {
    for_blocks<true>(row_of(area, y), [&](float* values, size_t pixels, size_t) {
      std::generate_n(values, pixels * area.channels, [&] {
        return canvas.white > 1 ? static_cast<float>(words.next()) * level : normal[words.next()];
      });
    });
  }
}

// Adds a number once to every pixel that any of the rectangles covers.
void brighten(Canvas& canvas, const Parameters& p) {
  const Image image = canvas.pixels();
  std::vector<uint8_t> covered(pixel_count(image));
  for (int i = 1; i < p.rest_count(0); i += 4) {
    const Rect rect = within(p.rect(i), image);
    for (int y = rect.top; y < rect.top + rect.height; ++y) {
      std::fill_n(covered.begin() + static_cast<ptrdiff_t>(y) * image.width + rect.left, rect.width,
                  1);
    }
  }
  const auto white = static_cast<float>(canvas.white);
  const float amount = p.real(0) * white;
  for_blocks<true>(image, [&](float* values, size_t pixels, size_t first) {
    for (size_t i = 0; i < pixels; ++i, values += image.channels) {
      if (!covered[first + i]) continue;
      for (int c = 0; c < image.channels; ++c) values[c] = clamped(values[c] + amount, white);
    }
  });
}

void mix(const float* own, const float* other, size_t count, float weight, float* result) {
  for (size_t i = 0; i < count; ++i) result[i] = own[i] * (1 - weight) + other[i] * weight;
}

// A hole in either map is one in the result. NaN spreads by itself.
void mix_around_holes(float* own, const float* other, size_t count, float weight) {
  for (size_t i = 0; i < count; ++i) {
    const float mixed = own[i] * (1 - weight) + other[i] * weight;
    own[i] = (own[i] == 0 || other[i] == 0) && !std::isnan(mixed) ? 0 : mixed;
  }
}

const Picture& partner_of(const Canvas& canvas, const Parameters& p) {
  const Picture& picture = p.picture(0);
  const Shape own = canvas.shape();
  require(picture.format == Format::raw && picture.shape.channels == own.channels &&
              picture.shape.dtype == own.dtype && canvas.frame() < picture.frames,
          "the pictures to be mixed do not match");
  return picture;
}

// Copies runs of pixels from the same places in another row's picture.
void paste_runs(Canvas& canvas, const Parameters& p) {
  const Picture& picture = partner_of(canvas, p);
  Scratch unused;
  const Image from =
      picture.fetch(canvas.frame(), {0, 0, picture.shape.height, picture.shape.width}, 1, unused);
  const Image to = canvas.pixels();
  for (int i = 1; i < p.rest_count(0); i += 3) {
    const Rect wanted{p.integer(i), p.integer(i + 1), 1, p.integer(i + 2) - p.integer(i + 1)};
    const Rect run = within(within(wanted, from), to);
    if (run.height == 0 || run.width == 0) continue;
    std::memcpy(to.window(run).data, from.window(run).data, run.width * to.pixel_bytes());
  }
}

// Lays another row's picture, with its corner at (top, left), over a rectangle of this one.
void paste(Canvas& canvas, const Parameters& p) {
  const Picture& picture = partner_of(canvas, p);
  const Shape image = canvas.shape();
  const int top = p.integer(1), left = p.integer(2);
  const Rect wanted = within(p.rect(3), image);
  const Rect part =
      within({wanted.top - top, wanted.left - left, wanted.height, wanted.width}, picture.shape);
  if (part.height == 0 || part.width == 0) return;
  Scratch unused;
  const Image from = picture.fetch(canvas.frame(), part, 1, unused);
  const float weight = p.real(7);
  if (weight == 1) return canvas.cover(from, part.top + top, part.left + left);

  const Image to =
      canvas.pixels().window({part.top + top, part.left + left, part.height, part.width});
  const size_t count = static_cast<size_t>(to.width) * to.channels;
  const bool has_holes = may_have_holes(canvas);
  std::vector<float> own(count), other(count);
  for (int y = 0; y < to.height; ++y) {
    if (to.dtype == DType::f32 && !has_holes) {
      auto* values = reinterpret_cast<float*>(to.row(y));
      cpu::vectorised<mix>(values, reinterpret_cast<const float*>(from.row(y)), count, weight,
                           values);
    } else {
      convert(to.row(y), to.dtype, own.data(), DType::f32, count);
      convert(from.row(y), to.dtype, other.data(), DType::f32, count);
      if (has_holes) {
        mix_around_holes(own.data(), other.data(), count, weight);
      } else {
        cpu::vectorised<mix>(own.data(), other.data(), count, weight, own.data());
      }
      store_values(own.data(), count, to.dtype, to.row(y));
    }
  }
}

}  // namespace

InstructionSet patch_instructions() {
  return {
      // The mean, sigma and amount are shares of white, and a key is a number in [0, 1).
      {"noise", "mean sigma clamp key", noise},
      {"erase", "top left height width *colour", erase},
      {"erase_randomly", "top left height width key", erase_randomly},
      {"brighten", "amount *rectangles", brighten},
      {"paste", "row row_top row_left top left height width weight", paste},
      // Each run is a y, its first x, and the x after its last.
      {"paste_runs", "row *runs", paste_runs},
  };
}

}  // namespace batchfeed
