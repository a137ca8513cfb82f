// The headers of the JPEGs that the core decodes itself.
#pragma once

#include <array>
#include <optional>

#include "base/bytes.h"

namespace batchfeed::jpeg {

constexpr int kMaxComponents = 3, kMaxBlocks = 6;  // in an MCU
constexpr int kCoefficients = 64;                  // in a block

struct Component {
  const uint8_t* dc_code = nullptr;  // as in the file: 16 counts, then the symbols
  const uint8_t* ac_code = nullptr;
  std::array<int16_t, kCoefficients> quantisers{};  // in zigzag order
};

// An 8-bit grey or YCbCr picture in one Huffman-coded scan. It is stored as rows of MCUs (minimum
// coded units), each with `across` by `down` blocks of luma and one block of each chroma.
struct Frame {
  int height = 0, width = 0, component_count = 0;
  int across = 1, down = 1;
  std::array<Component, kMaxComponents> components;
  int restart_interval = 0;  // in MCUs
  const uint8_t* scan = nullptr;
  size_t scan_size = 0;  // to the end of the file

  int luma_blocks() const { return across * down; }
  int blocks() const { return luma_blocks() + component_count - 1; }
  int component_of(int block) const {
    return block < luma_blocks() ? 0 : block - luma_blocks() + 1;
  }
  int mcu_columns() const { return (width + 8 * across - 1) / (8 * across); }
  int mcu_rows() const { return (height + 8 * down - 1) / (8 * down); }
};

// Nothing for any other file, and for headers that are unusual in any way: libjpeg judges those.
std::optional<Frame> read_frame(const Bytes& file);

}  // namespace batchfeed::jpeg
