#include "bindings/bindings.h"
#include "codecs/tiff_segments.h"

namespace batchfeed::bindings {
namespace {

using Segments = nb::ndarray<nb::ndim<4>, nb::c_contig, nb::device::cpu>;

Out<bool> unpack_tiff(Lane& lane, const Blobs& packed, uint8_t compression, bool has_predictor,
                      const In<int64_t>& rows, const Segments& output) {
  const size_t count = packed.items.size(), samples = output.shape(3);
  require(rows.size() == count && output.shape(0) == count, "the lengths differ");
  require(!has_predictor || output.itemsize() <= 2, "a predictor needs 8 or 16 bits");
  const tiff::Packing packing{static_cast<tiff::Compression>(compression),
                              output.shape(2) * samples * output.itemsize(), has_predictor, samples,
                              output.itemsize()};
  const auto fits = [&](size_t own) { return own <= output.shape(1); };
  require(std::all_of(rows.data(), rows.data() + count, fits), "a segment has too many rows");
  Out<bool> is_done = new_array<bool>({count});
  std::fill_n(is_done.data(), count, false);
  run_rows(lane, Phase::render, count, [&](size_t i) {
    uint8_t* to = static_cast<uint8_t*>(output.data()) + i * output.shape(1) * packing.row_bytes;
    is_done.data()[i] = tiff::unpack(packed.items[i], packing, to, rows(i));
  });
  return is_done;
}

const Registration kRegistration([](nb::module_& module) {
  module.def("unpack_tiff", unpack_tiff, nb::arg("lane"), nb::arg("packed"), nb::arg("compression"),
             nb::arg("has_predictor"), nb::arg("rows").noconvert(), nb::arg("output").noconvert());
});

}  // namespace
}  // namespace batchfeed::bindings
