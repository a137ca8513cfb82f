// Reads all scans of any 8-bit Huffman-coded JPEG (ITU T.81), progressive or not, into memory.
#pragma once

#include <array>
#include <vector>

#include "base/image.h"
#include "jpeg/frame.h"

namespace batchfeed::jpeg {

[[noreturn]] void damaged(const char* cause);

// One component's blocks, each with its quantised coefficients in zigzag order.
struct Band {
  int name = 0, across = 1, down = 1, table = 0;
  int columns = 0;  // of blocks, in whole MCUs
  int16_t* coefficients = nullptr;
  uint64_t* nonzero = nullptr;  // for each block, a bit for each AC coefficient
  std::array<int16_t, kCoefficients> quantisers{};
  std::array<int8_t, kCoefficients> missing_bits{};  // -1 until a scan has had the coefficient
};

enum class Colours : uint8_t { grey, ycc, rgb, ycck, cmyk };

struct Coefficients {
  std::vector<Band> bands;
  int across = 1, down = 1;  // the most of any band
  Colours colours = Colours::grey;
};

// The blocks of at least the first `rows` rows of pixels. Throws BadSample.
Coefficients read_coefficients(const Bytes& file, const Shape& shape, int rows, Scratch& memory);

}  // namespace batchfeed::jpeg
