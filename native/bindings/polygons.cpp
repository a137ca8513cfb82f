#include <cmath>

#include "bindings/bindings.h"
#include "geometry/polygon.h"

namespace batchfeed::bindings {
namespace {

// The fields of Python's `Polygons`: vertices, spans, matrices, windows and pixelated.
using Arrays = std::tuple<In<float, 2>, In<int64_t, 2>, In<double, 3>, In<double, 3>, In<bool>>;

std::vector<Polygon> polygons_of(const Arrays& arrays) {
  const auto& [vertices, spans, matrices, windows, pixelated] = arrays;
  const size_t count = spans.shape(0);
  require(vertices.shape(1) == 2 && spans.shape(1) == 2 && matrices.size() == 9 * count &&
              windows.shape(0) == count && windows.shape(2) == 2 && pixelated.size() == count,
          "the arrays of the polygons do not match");
  std::vector<Polygon> polygons(count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t start = spans(i, 0), stop = spans(i, 1);
    require(start >= 0 && start <= stop && stop <= static_cast<int64_t>(vertices.shape(0)),
            "a polygon's span is out of range");
    polygons[i] = {vertices.data() + 2 * start, static_cast<size_t>(stop - start),
                   matrices.data() + 9 * i, Outline(windows.shape(1)), pixelated(i)};
    for (size_t k = 0; k < windows.shape(1); ++k) {
      polygons[i].window[k] = {windows(i, k, 0), windows(i, k, 1)};
    }
  }
  return polygons;
}

// Values laid end to end, and the offsets of each object's, counted in groups of `width`.
template <class T, class Append>
std::pair<Out<T>, Out<int64_t>> ragged(size_t count, size_t width, Append append) {
  std::vector<T> values;
  std::vector<int64_t> offsets{0};
  for (size_t i = 0; i < count; ++i) {
    append(i, values);
    offsets.push_back(static_cast<int64_t>(values.size() / width));
  }
  return {as_array(std::move(values)), as_array(std::move(offsets))};
}

Out<double> polygon_extents(const Arrays& arrays, const In<double, 2>& axes) {
  const std::vector<Polygon> polygons = polygons_of(arrays);
  require(axes.shape(0) == polygons.size() && axes.shape(1) == 2, "the axes do not match");
  Out<double> table = new_array<double>({polygons.size(), 6});
  std::vector<Outline> parts;
  for (size_t i = 0; i < polygons.size(); ++i) {
    const double share = polygons[i].visible(parts), far = parts.empty() ? 0 : INFINITY;
    const Point axis{axes(i, 0), axes(i, 1)};
    Point low{far, far}, high{0 - far, 0 - far};
    double area = 0;
    for (const Outline& part : parts) {
      area += std::fabs(signed_area(part));
      for (const Point p : part) {
        const Point turned{p.x * axis.x + p.y * axis.y, p.y * axis.x - p.x * axis.y};
        low = {std::min(low.x, turned.x), std::min(low.y, turned.y)};
        high = {std::max(high.x, turned.x), std::max(high.y, turned.y)};
      }
    }
    const double row[] = {low.x, low.y, high.x, high.y, share, area};
    std::copy_n(row, 6, table.data() + 6 * i);
  }
  return table;
}

auto polygon_vertices(const Arrays& arrays) {
  const std::vector<Polygon> polygons = polygons_of(arrays);
  std::vector<Outline> parts;
  return ragged<float>(polygons.size(), 2, [&](size_t i, std::vector<float>& values) {
    polygons[i].visible(parts);
    for (const Outline& part : parts) {
      if (&part != parts.data()) values.insert(values.end(), {NAN, NAN});
      for (const Point p : part) {
        values.insert(values.end(), {static_cast<float>(p.x), static_cast<float>(p.y)});
      }
    }
  });
}

auto polygon_runs(const Arrays& arrays) {
  const std::vector<Polygon> polygons = polygons_of(arrays);
  std::vector<Run> runs;
  return ragged<int32_t>(polygons.size(), 3, [&](size_t i, std::vector<int32_t>& values) {
    polygons[i].runs(runs);
    for (const Run& run : runs) values.insert(values.end(), {run.row, run.start, run.stop});
  });
}

auto outlines_of_runs(const In<int32_t, 2>& runs, const In<int64_t>& offsets) {
  require(runs.shape(1) == 3 && offsets.size() > 0, "runs are rows, starts and stops");
  std::vector<Run> own;
  return ragged<float>(offsets.size() - 1, 2, [&](size_t i, std::vector<float>& values) {
    require(offsets(i) >= 0 && offsets(i + 1) <= static_cast<int64_t>(runs.shape(0)),
            "an offset is out of range");
    own.clear();
    for (int64_t k = offsets(i); k < offsets(i + 1); ++k) {
      own.push_back({runs(k, 0), runs(k, 1), runs(k, 2)});
    }
    outline_runs(own.data(), own.size(), values);
  });
}

template <class T>
void draw_polygons(const Arrays& arrays, const In<int64_t>& planes, const In<int64_t>& values,
                   const nb::ndarray<T, nb::ndim<3>, nb::c_contig, nb::device::cpu>& output) {
  const std::vector<Polygon> polygons = polygons_of(arrays);
  require(planes.size() == polygons.size() && values.size() == polygons.size(),
          "planes and values do not match the polygons");
  const size_t height = output.shape(1), width = output.shape(2);
  const nb::gil_scoped_release unlocked;
  std::vector<Run> runs;
  for (size_t i = 0; i < polygons.size(); ++i) {
    require(static_cast<size_t>(planes(i)) < output.shape(0), "there is no such plane");
    polygons[i].runs(runs);
    for (const Run& run : runs) {
      if (static_cast<size_t>(run.row) >= height) break;
      T* row = output.data() + (planes(i) * height + run.row) * width;
      std::fill(row + std::min<size_t>(run.start, width), row + std::min<size_t>(run.stop, width),
                static_cast<T>(values(i)));
    }
  }
}

}  // namespace

const Registration registration([](nb::module_& module) {
  const auto exact = [](const char* name) { return nb::arg(name).noconvert(); };
  module.def("polygon_extents", polygon_extents, exact("polygons"), exact("axes"));
  module.def("polygon_vertices", polygon_vertices, exact("polygons"));
  module.def("polygon_runs", polygon_runs, exact("polygons"));
  module.def("outlines_of_runs", outlines_of_runs, exact("runs"), exact("offsets"));
  module.def("draw_polygons", draw_polygons<uint8_t>, exact("polygons"), exact("planes"),
             exact("values"), exact("output"));
  module.def("draw_polygons", draw_polygons<int32_t>, exact("polygons"), exact("planes"),
             exact("values"), exact("output"));
});

}  // namespace batchfeed::bindings
