// Resampling weights along one axis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

namespace batchfeed {

enum class Interpolation : uint8_t { nearest, bilinear, bicubic, area, gaussian };
constexpr const char* kInterpolationNames[] = {"nearest", "bilinear", "bicubic", "area"};

// Where output pixels lie. All but `centres` are TensorFlow's, whose results are not rounded.
enum class Convention : uint8_t { centres, tf1, align_corners, tf2 };
constexpr const char* kConventionNames[] = {nullptr, "tf1", "align_corners", "tf2"};

struct Filter {
  Interpolation interpolation = Interpolation::bilinear;
  bool antialias = true;
  Convention convention = Convention::centres;
  double sigma = 0;  // of the Gaussian
  int reach = 0;     // its taps on each side
};

// Output pixel i of `length` lies at first + i * step, in indices of the `span` source pixels.
struct Grid {
  Grid(int span, int length, Convention convention);
  double first, step;
};

// A run of source pixels stretched to `length` pixels. The filter never looks beyond the run.
struct Stretch {
  int begin = 0, span = 0;
  bool mirrored = false;  // the run is read from its far end
  int length = 0;
};

// Memory from the start of a cache line, so that no vector in it has to be loaded from two.
template <class T>
struct LineAllocator {
  using value_type = T;
  static constexpr std::align_val_t kLine{64};

  T* allocate(size_t count) { return static_cast<T*>(operator new(count * sizeof(T), kLine)); }
  void deallocate(T* memory, size_t) { operator delete(memory, kLine); }
  bool operator==(LineAllocator) const { return true; }
  bool operator!=(LineAllocator) const { return false; }
};

// Output pixel i is the sum of weight[i * count + k] * input[start[i] + k] over k < count.
struct Taps {
  int first = 0, extent = 0;  // the source pixels in use; `start` counts from `first`
  int size = 0, count = 0;
  bool mirrored = false;
  std::vector<int32_t> start;
  std::vector<float> weight;

  // Set by `quantise`: each pixel's `fixed` weights sum to 1 << bits.
  int bits = 0;
  std::vector<int16_t> fixed;

  // The weights in the order that a SIMD kernel wants them, set by Kernels::arrange.
  std::vector<int32_t, LineAllocator<int32_t>> arranged;
  std::vector<int32_t> arranged_start;
  bool by_bytes = false;  // which of its two orders, for AVX-512

  // Taps for the stretched pixels `positions` (negative ones yield anything), in a source that
  // has been shrunk by `reduction`. A pixel's weights do not depend on the other positions, so a
  // fused crop gives the same bytes as a separate one.
  void build(const Stretch& stretch, const std::vector<int>& positions, Filter filter,
             int reduction);
  void quantise();
};

}  // namespace batchfeed
