// Instructions that map each value by itself, perhaps after measuring the image.
#include <numeric>

#include "render/instructions.h"
#include "render/values.h"

namespace batchfeed {
namespace {

// Results are kept within 0..white if the parameter says so; integers always saturate.
auto limiter(const Canvas& canvas, bool clamp) {
  return [clamp, white = static_cast<float>(canvas.white)](float value) {
    return clamp ? clamped(value, white) : value;
  };
}

template <bool kFloored>
void linear(Canvas& canvas, const Parameters& p) {
  const float scale = p.real(0);
  const float offset = static_cast<float>(p.number(1) * canvas.white) - flooring<kFloored>(canvas);
  const auto limit = limiter(canvas, p.flag(2));
  map_values(canvas.pixels(), [=](float value, size_t) { return limit(value * scale + offset); });
}

template <bool kFloored>
void contrast(Canvas& canvas, const Parameters& p) {
  const Image image = canvas.pixels();
  std::vector<double> means = channel_means(image);
  if (!p.flag(1)) {
    const double grey = means.size() == 3
                            ? 0.299 * means[0] + 0.587 * means[1] + 0.114 * means[2]
                            : std::accumulate(means.begin(), means.end(), 0.0) / image.channels;
    means.assign(means.size(), grey);
  }
  const float factor = p.real(0), lowered = flooring<kFloored>(canvas);
  const auto limit = limiter(canvas, p.flag(2));
  map_values(image, [&](float value, size_t c) {
    const auto mean = static_cast<float>(means[c]);
    return limit((value - mean) * factor + mean - lowered);
  });
}

void solarize(Canvas& canvas, const Parameters& p) {
  const auto white = static_cast<float>(canvas.white);
  const float threshold = p.real(0) * (p.flag(1) ? white : 1);
  map_values(canvas.pixels(),
             [=](float value, size_t) { return value >= threshold ? white - value : value; });
}

void lift_shadows(Canvas& canvas, const Parameters& p) {
  const auto white = static_cast<float>(canvas.white);
  map_values(canvas.pixels(), [=, amount = p.real(0) * white](float value, size_t) {
    return value < white / 2 ? clamped(value + amount, white) : value;
  });
}

void shift_channels(Canvas& canvas, const Parameters& p) {
  require(p.rest_count(0) == canvas.shape().channels, "the shifts do not match the channels");
  const auto white = static_cast<float>(canvas.white);
  const float lowered = flooring<true>(canvas);
  map_values(canvas.pixels(), [&](float value, size_t c) {
    return clamped(value + p.real(static_cast<int>(c)) * white - lowered, white);
  });
}

void gamma(Canvas& canvas, const Parameters& p) {
  const auto white = static_cast<float>(canvas.white);
  const float power = p.real(0), lowered = flooring<true>(canvas);
  map_values(canvas.pixels(), [=](float value, size_t) {
    return std::pow(most(value / white, 0), power) * white - lowered;
  });
}

void posterize(Canvas& canvas, const Parameters& p) {
  const float levels = std::exp2(p.real(0));
  const auto step = static_cast<float>(canvas.white + (canvas.white > 1 ? 1 : 0)) / levels;
  map_values(canvas.pixels(), [=](float value, size_t) {
    return clamped(std::floor(value / step), levels - 1) * step;
  });
}

template <bool kFloored>
void autocontrast(Canvas& canvas, const Parameters&) {
  const Image image = canvas.pixels();
  const size_t channels = image.channels;
  std::vector<float> low(channels), high(channels);
  with_type(image.dtype, [&](auto element) {
    const auto* values = reinterpret_cast<const decltype(element)*>(image.data);
    for (size_t c = 0; c < channels; ++c) {
      auto darkest = values[c], brightest = values[c];
      for (size_t i = c; i < pixel_count(image) * channels; i += channels) {
        darkest = std::min(darkest, values[i]);
        brightest = std::max(brightest, values[i]);
      }
      low[c] = static_cast<float>(darkest);
      high[c] = static_cast<float>(brightest);
    }
  });
  const auto white = static_cast<float>(canvas.white);
  const float lowered = flooring<kFloored>(canvas);
  map_values(image, [&](float value, size_t c) {
    return high[c] > low[c] ? (value - low[c]) * white / (high[c] - low[c]) - lowered : value;
  });
}

// Flattens each channel's histogram of 256 bins, by Pillow's rule.
void equalize(Canvas& canvas, const Parameters&) {
  const Image image = canvas.pixels();
  const size_t channels = image.channels;
  const auto level = static_cast<float>(canvas.white / 255);
  const auto bin = [per_level = 1 / level](float value) {
    return static_cast<int>(clamped(value * per_level + 0.5F, 255));
  };
  std::vector<std::array<int64_t, 256>> tables(channels);
  for_blocks<false>(image, [&](const float* values, size_t pixels, size_t) {
    for (size_t i = 0; i < pixels; ++i) {
      for (auto& counts : tables) ++counts[bin(*values++)];
    }
  });
  for (auto& table : tables) {
    const int64_t brightest =
        *std::find_if(table.rbegin(), table.rend(), [](int64_t n) { return n > 0; });
    const int64_t step = (static_cast<int64_t>(pixel_count(image)) - brightest) / 255;
    int64_t darker = step / 2;
    for (int value = 0; value < 256; ++value) {
      const int64_t count = table[value];
      table[value] = step == 0 ? value : std::min<int64_t>(darker / step, 255);
      darker += count;
    }
  }
  map_values(image, [&](float value, size_t c) {
    return static_cast<float>(tables[c][bin(value)]) * level;
  });
}

void binarize(Canvas& canvas, const Parameters&) {
  map_values(canvas.pixels(), [](float value, size_t) { return value != 0 ? 1.0F : 0.0F; });
}

void widen(Canvas& canvas, const Parameters&) {
  if (canvas.shape().dtype != DType::f32) canvas.rescale();
}

void normalize(Canvas& canvas, const Parameters& p) {
  const double white = p.number(0) > 0 ? p.number(0) : canvas.white;
  const int given = p.rest_count(1) / 2, channels = canvas.shape().channels;
  require(given == 1 || given == channels, "the mean and std do not match the channels");
  Scaling& scaling = canvas.rescale();
  for (int c = 0; c < channels; ++c) {
    const double mean = p.number(1 + c % given), deviation = p.number(1 + given + c % given);
    scaling.scale[c] = static_cast<float>(1 / (white * deviation));
    scaling.bias[c] = static_cast<float>(0 - mean / deviation);
  }
  canvas.white = 1;
}

void subtract_mean(Canvas& canvas, const Parameters& p) {
  const std::vector<double> means = channel_means(canvas.pixels());
  const double overall =
      std::accumulate(means.begin(), means.end(), 0.0) / static_cast<double>(means.size());
  Scaling& scaling = canvas.rescale();
  for (size_t c = 0; c < means.size(); ++c) {
    scaling.bias[c] = static_cast<float>(0 - (p.flag(0) ? means[c] : overall));
  }
  canvas.white = 1;
}

}  // namespace

InstructionSet tone_instructions() {
  return {
      // The offset is a share of white.
      {"linear", "scale offset clamp", linear<false>},
      {"contrast", "factor per_channel clamp", contrast<false>},
      {"solarize", "threshold is_share_of_white", solarize},
      {"posterize", "bits", posterize},
      {"autocontrast", "", autocontrast<false>},
      {"equalize", "", equalize},
      {"binarize", "", binarize},
      // To float32 on the same scale, so that what follows is not rounded.
      {"widen", "", widen},
      // A white of 0 is the image's own.
      {"normalize", "white *means_then_deviations", normalize},
      {"subtract_mean", "per_channel", subtract_mean},
      // Adds a share of white to the darker half of the scale.
      {"lift_shadows", "amount", lift_shadows},
      // These round bytes down, as other libraries do.
      {"floored_linear", "scale offset clamp", linear<true>},
      {"floored_contrast", "factor per_channel clamp", contrast<true>},
      {"floored_autocontrast", "", autocontrast<true>},
      {"floored_gamma", "power", gamma},
      {"floored_shifts", "*shares_of_white", shift_channels},
  };
}

}  // namespace batchfeed
