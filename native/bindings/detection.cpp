#include <limits>

#include "bindings/bindings.h"
#include "detection/anchors.h"
#include "detection/matching.h"
#include "detection/suppression.h"

namespace batchfeed::bindings {
namespace {

using detection::Box;

const Box* boxes_in(const In<float, 2>& array) {
  require(array.shape(1) == 4, "boxes have four columns");
  return reinterpret_cast<const Box*>(array.data());
}

Out<int64_t> choose_anchors(const In<float, 2>& anchors, const In<float, 2>& boxes,
                            const In<int64_t>& offsets, const In<int64_t, 2>& sizes,
                            const In<int64_t>& keys, float positive_iou, float negative_iou,
                            bool keep_best, size_t samples, size_t most_positives) {
  const size_t images = keys.size();
  require(offsets.size() == images + 1 && sizes.shape(0) == images && sizes.shape(1) == 2,
          "offsets, sizes and keys differ in length");
  require(anchors.shape(0) <= std::numeric_limits<uint32_t>::max(), "too many anchors");
  require(most_positives <= samples, "more positives than samples");
  require(offsets(0) >= 0 && std::is_sorted(offsets.data(), offsets.data() + images + 1) &&
              static_cast<size_t>(offsets(images)) <= boxes.shape(0),
          "an offset is out of range");
  const detection::AnchorRules rules{positive_iou, negative_iou, keep_best, samples,
                                     most_positives};
  std::vector<detection::ChosenAnchor> chosen;
  std::vector<size_t> ends;
  {
    const nb::gil_scoped_release unlocked;
    for (size_t i = 0; i < images; ++i) {
      const detection::Truth truth{boxes_in(boxes) + offsets(i),
                                   static_cast<size_t>(offsets(i + 1) - offsets(i)),
                                   static_cast<float>(sizes(i, 0)), static_cast<float>(sizes(i, 1)),
                                   static_cast<uint64_t>(keys(i))};
      detection::choose_anchors(boxes_in(anchors), anchors.shape(0), truth, rules, chosen);
      ends.push_back(chosen.size());
    }
  }
  Out<int64_t> table = new_array<int64_t>({chosen.size(), 3});
  int64_t* to = table.data();
  for (size_t image = 0, i = 0; image < images; ++image) {
    for (; i < ends[image]; ++i) {
      *to++ = static_cast<int64_t>(image);
      *to++ = chosen[i].anchor;
      *to++ = chosen[i].box;
    }
  }
  return table;
}

Out<int64_t> suppress(const In<float, 2>& boxes, const In<int64_t>& labels, double threshold,
                      size_t most) {
  require(boxes.shape(0) == labels.size(), "boxes and labels differ in length");
  std::vector<int64_t> places;
  {
    const nb::gil_scoped_release unlocked;
    places = detection::suppress(boxes_in(boxes), labels.data(), labels.size(), threshold, most);
  }
  Out<int64_t> result = new_array<int64_t>({places.size()});
  std::copy(places.begin(), places.end(), result.data());
  return result;
}

Out<uint8_t> match(const In<double>& overlaps, const In<int64_t>& offsets,
                   const In<int64_t>& firsts, const In<bool, 2>& ignored, const In<bool>& crowd,
                   const In<double>& thresholds) {
  const size_t count = firsts.size(), objects = crowd.size();
  require(offsets.size() == count + 1 && ignored.shape(1) == objects, "the lengths differ");
  require(offsets(0) == 0 && static_cast<size_t>(offsets(count)) == overlaps.size(),
          "the offsets do not span the overlaps");
  for (size_t i = 0; i < count; ++i) {
    const int64_t length = offsets(i + 1) - offsets(i);
    require(length >= 0 && firsts(i) >= 0 && firsts(i) <= static_cast<int64_t>(objects) - length,
            "a candidate is out of range");
  }
  Out<uint8_t> result = new_array<uint8_t>({ignored.shape(0), thresholds.size(), count});
  auto* outcomes = reinterpret_cast<detection::Outcome*>(result.data());
  const detection::Candidates candidates{overlaps.data(), offsets.data(), firsts.data(), count};
  for (size_t row = 0; row < ignored.shape(0); ++row) {
    for (size_t i = 0; i < thresholds.size(); ++i, outcomes += count) {
      detection::match(candidates, ignored.data() + row * objects, crowd.data(), objects,
                       thresholds(i), outcomes);
    }
  }
  return result;
}

const Registration kRegistration([](nb::module_& module) {
  const auto exact = [](const char* name) { return nb::arg(name).noconvert(); };
  module.def("choose_anchors", choose_anchors, exact("anchors"), exact("boxes"), exact("offsets"),
             exact("sizes"), exact("keys"), nb::arg("positive_iou"), nb::arg("negative_iou"),
             nb::arg("keep_best"), nb::arg("samples"), nb::arg("most_positives"));
  module.def("match", match, exact("overlaps"), exact("offsets"), exact("firsts"), exact("ignored"),
             exact("crowd"), exact("thresholds"));
  module.def("suppress", suppress, exact("boxes"), exact("labels"), nb::arg("threshold"),
             nb::arg("most"));
});

}  // namespace
}  // namespace batchfeed::bindings
