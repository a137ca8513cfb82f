// The tiles and strips of a TIFF file that are compressed without loss.
#pragma once

#include "base/bytes.h"

namespace batchfeed::tiff {

enum class Compression : uint8_t { none = 1, lzw = 5, deflate = 8 };

struct Packing {
  Compression compression;
  size_t row_bytes;
  // With a predictor, each value is stored as its difference to that of the pixel before.
  bool has_predictor;
  size_t samples, sample_bytes;
};

// Fills `rows` rows at `to`. False if the data is damaged, too short, or in LZW's oldest form.
bool unpack(const Bytes& packed, const Packing& packing, uint8_t* to, size_t rows);

}  // namespace batchfeed::tiff
