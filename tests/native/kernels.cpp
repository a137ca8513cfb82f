// Decodes JPEGs, checks them against FILE.rgb, and prints a digest of crops at each scale,
// resampled and normalised. tools/check-arm runs this where Python cannot be run.
#include "kernels/kernels.h"

#include <array>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <numeric>
#include <random>

#include "base/hash.h"
#include "codecs/jpeg.h"
#include "render/resampler.h"
#include "render/sink.h"

using namespace batchfeed;

namespace {

std::mt19937 draws;
uint64_t digest = 0;

int below(int limit) { return static_cast<int>(draws() % limit); }

std::vector<uint8_t> content(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void stretch(Taps& taps, int span, int length) {
  std::vector<int> positions(length);
  std::iota(positions.begin(), positions.end(), 0);
  const Filter filter{below(2) ? Interpolation::bilinear : Interpolation::bicubic};
  taps.build({0, span, false, length}, positions, filter, 1);
}

void digest_crop(const Bytes& file, const Shape& shape, int reduction) {
  const int height = (shape.height + reduction - 1) / reduction;
  const int width = (shape.width + reduction - 1) / reduction;
  const int top = below(height), left = below(width);
  const Rect window{top, left, 1 + below(height - top), 1 + below(width - left)};
  const Shape result{1 + below(40), 1 + below(40), shape.channels};
  Resampler resampler;
  stretch(resampler.down, window.height, result.height);
  stretch(resampler.across, window.width, result.width);
  Scratch scratch;
  resampler.read_from(jpeg::open(file, shape, window, reduction, scratch));
  resampler.open(DType::u8, false);

  Slot slot{result};
  slot.dtype = std::array{DType::f32, DType::f16, DType::bf16}[below(3)];
  slot.plane = below(2) * result.height * result.width;
  std::vector<uint8_t> memory(slot.bytes());
  slot.data = memory.data();
  Sink sink;
  sink.open(slot, result, {{}, {0.017F, 0.018F, 0.019F}, {-2.1F, -2.0F, -1.8F}});
  for (int y = 0; y < result.height; ++y) sink.write(y, resampler.row(y));
  for (const uint8_t byte : memory) digest = fold(digest, byte);
}

}  // namespace

int main(int count, char** paths) {
  for (int i = 1; i < count; ++i) {
    const std::vector<uint8_t> data = content(paths[i]),
                               rgb = content(paths[i] + std::string(".rgb"));
    const Bytes file{nullptr, data.data(), data.size()};
    const jpeg::Header header = jpeg::read_header(file);
    const Shape shape{header.height, header.width, 3};
    Scratch scratch;
    const Image whole =
        jpeg::open(file, shape, {0, 0, shape.height, shape.width}, 1, scratch).whole(scratch);
    if (!std::equal(rgb.begin(), rgb.end(), whole.data, whole.data + shape.bytes())) {
      std::fprintf(stderr, "%s: wrong pixels with %s\n", paths[i], kernels().name);
      return 1;
    }
    for (int n = 0; n < 8; ++n)
      digest_crop(file, {shape.height, shape.width, n < 4 ? 3 : 1}, 1 << n % 4);
  }
  std::printf("%s %016llx\n", kernels().name, static_cast<unsigned long long>(digest));
}
