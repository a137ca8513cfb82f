#include <algorithm>

#include "bindings/bindings.h"
#include "geometry/outline.h"

namespace batchfeed::bindings {
namespace {

// Outlines are (N, corners, 2), filled up by repeating the last corner. An empty one is all NaN.
std::pair<Out<double>, Out<double>> move_outlines(const In<double, 3>& outlines,
                                                  const In<double, 3>& matrices,
                                                  const In<int64_t, 2>& sizes) {
  const size_t count = outlines.shape(0);
  require(outlines.shape(2) == 2 && matrices.size() == 9 * count && sizes.size() == 2 * count,
          "outlines, matrices and sizes do not match");
  Outline outline, moved;  // one, and all of them end to end
  std::vector<size_t> starts{0};
  moved.reserve(count * outlines.shape(1));
  Out<double> shares = new_array<double>({count});
  size_t corners = 4;
  for (size_t i = 0; i < count; ++i) {
    outline.clear();
    for (size_t k = 0; k < outlines.shape(1); ++k) {
      const Point corner{outlines(i, k, 0), outlines(i, k, 1)};
      if (k == 0 || corner.x != outline.back().x || corner.y != outline.back().y)
        outline.push_back(corner);
    }
    shares.data()[i] = move_outline(outline, &matrices(i, 0, 0), static_cast<double>(sizes(i, 0)),
                                    static_cast<double>(sizes(i, 1)));
    corners = std::max(corners, outline.size());
    moved.insert(moved.end(), outline.begin(), outline.end());
    starts.push_back(moved.size());
  }
  Out<double> results = new_array<double>({count, corners, 2});
  double* to = results.data();
  for (size_t i = 0; i < count; ++i) {
    const size_t start = starts[i], stop = starts[i + 1];
    for (size_t k = 0; k < corners; ++k) {
      const Point corner = start == stop ? Point{NAN, NAN} : moved[std::min(start + k, stop - 1)];
      *to++ = corner.x;
      *to++ = corner.y;
    }
  }
  return {results, shares};
}

}  // namespace

const Registration registration([](nb::module_& module) {
  module.def("move_outlines", move_outlines, nb::arg("outlines").noconvert(),
             nb::arg("matrices").noconvert(), nb::arg("sizes").noconvert());
});

}  // namespace batchfeed::bindings
