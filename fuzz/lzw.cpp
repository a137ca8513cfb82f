// The LZW of TIFF's tiles, with and without a predictor.
#include "codecs/tiff_segments.h"
#include "fuzz.h"

void batchfeed::fuzz::run(Input& input) {
  const size_t samples = input.between(1, 5), sample_bytes = input.between(1, 2);
  const size_t row_bytes = input.between(1, 64) * samples * sample_bytes;
  const size_t rows = input.between(0, 64);
  const tiff::Packing packing{tiff::Compression::lzw, row_bytes, input.between(0, 1) == 1, samples,
                              sample_bytes};
  Bytes out;
  tiff::unpack(input.file, packing, out.allocate(rows * row_bytes), rows);
}
