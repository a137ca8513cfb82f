#include "bindings/bindings.h"
#include "codecs/tiff_segments.h"

namespace batchfeed::bindings {
namespace {

using Segments = nb::ndarray<nb::ndim<4>, nb::c_contig, nb::device::cpu>;

std::vector<size_t> unpack_tiff(const Blobs& packed, uint16_t compression, bool has_predictor,
                                const In<int64_t>& rows, const Segments& output) {
  const size_t count = packed.items.size(), samples = output.shape(3);
  require(rows.size() == count && output.shape(0) == count, "the lengths differ");
  require(!has_predictor || output.itemsize() <= 2, "a predictor needs 8 or 16 bits");
  const tiff::Packing packing{static_cast<tiff::Compression>(compression),
                              output.shape(2) * samples * output.itemsize(), has_predictor, samples,
                              output.itemsize()};
  std::vector<size_t> failed;
  const nb::gil_scoped_release unlocked;
  for (size_t i = 0; i < count; ++i) {
    require(static_cast<size_t>(rows(i)) <= output.shape(1), "a segment has too many rows");
    uint8_t* to = static_cast<uint8_t*>(output.data()) + i * output.shape(1) * packing.row_bytes;
    if (!tiff::unpack(packed.items[i], packing, to, rows(i))) failed.push_back(i);
  }
  return failed;
}

const Registration kRegistration([](nb::module_& module) {
  module.def("unpack_tiff", unpack_tiff, nb::arg("packed"), nb::arg("compression"),
             nb::arg("has_predictor"), nb::arg("rows").noconvert(), nb::arg("output").noconvert());
});

}  // namespace
}  // namespace batchfeed::bindings
