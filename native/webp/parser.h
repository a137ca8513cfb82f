// Reads a VP8 key frame's macroblocks, in order.
#pragma once

#include <vector>

#include "webp/macroblock.h"
#include "webp/tokens.h"

namespace batchfeed::webp {

class Parser {
 public:
  // Reads the frame's header. This and `read` throw BadSample.
  Parser(const Bytes& frame, int columns);

  void read(int row, int column, Macroblock& block);

 private:
  struct Segment {
    Steps steps;
    Smoothing smoothing[2];  // by whether the macroblock is split
  };

  // What the blocks along one side of a macroblock pass on to their neighbours.
  struct Side {
    Prediction predictions[4];
    uint8_t had_tokens[9];  // 4 of luma, 2 of each chroma, and the means
  };

  void open_partitions(const uint8_t* data, size_t size);
  void read_quantisers(const int* indices, bool relative);
  static bool read_modes(Parser* self, Side* above, Macroblock* block);
  static void read_tokens(Parser* self, BoolReader* partition, Side* above, Macroblock* block);

  BoolReader modes_;
  std::vector<BoolReader> partitions_;  // of tokens; rows take them in turn
  Segment segments_[4];
  bool has_segment_map_ = false, has_skips_ = false;
  uint8_t segment_chances_[3], skip_chance_ = 0;
  TokenGraph tokens_;
  std::vector<Side> above_;
  Side left_;
};

}  // namespace batchfeed::webp
