// What a VP8 frame says of 16x16 pixels, and the two steps that make samples of it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace batchfeed::webp {

// In the order of the leaves of their tree. Only the first four serve for more than 4x4 samples.
enum class Prediction : uint8_t {
  mean,
  gradient,
  vertical,
  horizontal,
  down_right,
  vertical_right,
  down_left,
  vertical_left,
  horizontal_down,
  horizontal_up,
};

// The loop filter leaves an edge alone where samples differ by more than these.
struct Smoothing {
  int16_t across = 0;  // between the two sides of an inner edge; 0 turns the filter off
  int16_t beside = 0;  // between neighbours on one side
  int16_t calm = 0;    // the same, for changing more than the two nearest samples
  bool simple = false;
  bool inner_edges = false;
};

// What a block's first coefficient is multiplied by, and its others.
struct Step {
  int first, other;
};
struct Steps {
  Step luma, chroma, means;
};

struct Macroblock {
  // Blocks of 4x4: 16 of luma, 4 of each chroma, and one with the luma's means unless it is split.
  static constexpr int kChroma = 16, kMeans = 24;

  alignas(32) int16_t coefficients[25][16];  // row by row: magnitudes, with the sign in the top bit
  uint32_t with_tokens;                      // a bit for each block
  bool split;                                // each luma block has its own prediction
  Prediction luma[16], chroma;
  const Steps* steps;
  Smoothing smoothing;
};

// A place in a plane. Samples are 0 to 255, but held in 16 bits, in which all steps compute.
struct Samples {
  int16_t* data;
  ptrdiff_t stride;

  int16_t* row(int y) const { return data + y * stride; }
  Samples at(int y, int x) const { return {row(y) + x, stride}; }
};

// Where a macroblock lies in the planes Y, U and V.
struct Place {
  Samples planes[3];
  bool has_above, has_left;
};

// Predicts from the unfiltered samples above and to the left, and adds the residue. Returns
// whether there was any. It uses up the coefficients.
bool reconstruct(Macroblock& block, const Place& place);

// The loop filter, for a macroblock's upper, left and inner edges. It changes up to three samples
// on either side of each.
void smooth(const Smoothing& smoothing, const Place& place);

}  // namespace batchfeed::webp
