#include "io/shards.h"

#include <atomic>
#include <numeric>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "bindings/bindings.h"
#include "records/scan.h"
#include "records/zip.h"

namespace batchfeed::bindings {
namespace {

struct Scan {
  Scan(nb::handle path, const std::string& format)
      : path(encoded_path(path)), framing(framing_named(format)) {}

  std::string path;
  Framing framing;
  std::atomic<int64_t> progress{0};
  Scanned result;
};

Faults run_scan(Scan& scan, Lane& lane) {
  return run_rows(lane, Phase::read, 1, [&](size_t) {
    scan.result = scan_file(scan.path, scan.framing, [&](int64_t done) {
      scan.progress = done;
      if (lane.cancelled) throw Cancelled();
    });
    scan.result.entries.offsets.shrink_to_fit();
    scan.result.entries.lengths.shrink_to_fit();
  });
}

nb::tuple take_entries(Scan& scan) {
  Entries entries = std::move(scan.result.entries);
  return nb::make_tuple(as_array(std::move(entries.offsets)), as_array(std::move(entries.lengths)),
                        entries.damage, nb::bytes(entries.names.data(), entries.names.size()),
                        nb::bytes(entries.comment.data(), entries.comment.size()));
}

nb::tuple take_restarts(Scan& scan) {
  Restarts restarts = std::move(scan.result.restarts);
  std::vector<int64_t> numbers;
  for (const RestartPoint& point : restarts.points) {
    numbers.insert(numbers.end(), {point.content, point.bit, point.window});
  }
  return nb::make_tuple(as_array(std::move(numbers)), as_array(std::move(restarts.windows)));
}

// Shards, with the arrays that they borrow.
struct BoundShards {
  BoundShards(const nb::list& paths, const In<int64_t>& firsts, const In<int64_t>& points,
              const In<uint8_t>& windows, const In<int64_t>& versions);

  In<int64_t> firsts, points, versions;
  In<uint8_t> windows;
  Shards shards;
};

const RestartPoint* table_of(const In<int64_t>& points) {
  static_assert(sizeof(RestartPoint) == 3 * sizeof(int64_t));
  return reinterpret_cast<const RestartPoint*>(points.data());
}

const FileVersion* versions_in(const In<int64_t>& numbers) {
  static_assert(sizeof(FileVersion) == 2 * sizeof(int64_t));
  return !numbers.is_valid() ? nullptr : reinterpret_cast<const FileVersion*>(numbers.data());
}

void check_points(const RestartPoint* first, const RestartPoint* stop, size_t window_bytes) {
  require(first == stop || (first->content == 0 && first->window >= 0),
          "a file's first point is wrong");
  for (const RestartPoint* point = first; point != stop; ++point) {
    const bool follows = point == first ||
                         (point->content >= point[-1].content && point->window >= point[-1].window);
    require(follows && point->bit >= 0 && static_cast<size_t>(point->window) <= window_bytes,
            "a restart point is out of range");
  }
}

BoundShards::BoundShards(const nb::list& paths, const In<int64_t>& firsts,
                         const In<int64_t>& points, const In<uint8_t>& windows,
                         const In<int64_t>& versions)
    : firsts(firsts),
      points(points),
      versions(versions),
      windows(windows),
      shards(encoded_paths(paths), firsts.data(), table_of(points), windows.data(),
             versions_in(versions)) {
  require(!versions.is_valid() || versions.size() == 2 * paths.size(), "each file needs a version");
  require(firsts.size() == paths.size() + 1 && firsts(0) == 0, "each file needs its first point");
  for (size_t i = 0; i < paths.size(); ++i) {
    require(firsts(i) <= firsts(i + 1) && static_cast<size_t>(firsts(i + 1)) <= points.size() / 3,
            "a file's points are out of range");
    check_points(table_of(points) + firsts(i), table_of(points) + firsts(i + 1), windows.size());
  }
}

// A fault for each row whose file has changed. Each file is looked at once.
Faults changed_rows(const Shards& shards, const In<int64_t>& files) {
  std::vector<int64_t> distinct(files.data(), files.data() + files.size());
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  Faults faults;
  for (const int64_t file : distinct) {
    try {
      shards.check_unchanged(file);
    } catch (const BadSample& bad) {
      for (size_t row = 0; row < files.size(); ++row) {
        if (files(row) == file) faults.emplace_back(row, bad.what(), bad.error_number);
      }
    }
  }
  return faults;
}

std::pair<Blobs, Faults> read_extents(BoundShards& self, Lane& lane, const In<int64_t>& files,
                                      const In<int64_t>& offsets, const In<int64_t>& lengths,
                                      const In<int64_t>& zipped) {
  require(offsets.size() == files.size() && lengths.size() == files.size(),
          "extents differ in length");
  require(!zipped.is_valid() || zipped.size() == zip::Member::kFacts * files.size(),
          "each member needs its facts");
  Blobs blobs{std::vector<Bytes>(files.size())};
  const size_t rows = files.size();
  const size_t group =
      group_for(rows, std::accumulate(lengths.data(), lengths.data() + rows, int64_t{0}));
  // Small rows lie end to end in one allocation, which this thread makes and, mostly, frees.
  constexpr int64_t kShared = 16 << 10;
  const auto is_small = [](int64_t length) { return length >= 0 && length <= kShared; };
  size_t size = 0;
  for (size_t row = 0; row < rows; ++row) size += is_small(lengths(row)) ? lengths(row) : 0;
  Bytes memory;
  const uint8_t* next = memory.allocate(size);
  for (size_t row = 0; row < rows; ++row) {
    if (!is_small(lengths(row))) continue;
    blobs.items[row] = {memory.owner, next, static_cast<size_t>(lengths(row))};
    next += lengths(row);
  }
  constexpr size_t kCached = 1 << 20;
  const auto read = [&](const Group& own) {
    Shards::Latest latest;
    own.each_row([&](size_t row) {
      Bytes& bytes = blobs.items[row];
      const auto read_into = [&](Bytes& to) {
        const auto destination = [&to, length = lengths(row)] {
          return to.data != nullptr ? const_cast<uint8_t*>(to.data) : to.allocate(length);
        };
        self.shards.read(files(row), offsets(row), lengths(row), destination, latest);
      };
      if (!zipped.is_valid()) return read_into(bytes);
      // Packed bytes are inflated at once, from memory that stays in this core's cache.
      const zip::Member member(zipped.data() + zip::Member::kFacts * row);
      thread_local Scratch reused;
      const auto size = static_cast<size_t>(lengths(row));
      const bool passes = member.is_deflated() && size <= kCached;
      Bytes stored = passes ? Bytes{nullptr, reused.reserve(kCached), size} : bytes;
      read_into(stored);
      bytes = zip::content(stored, member);
    });
  };
  Faults changed;
  Faults faults =
      run_groups(lane, rows, group, read, [&] { changed = changed_rows(self.shards, files); });
  faults.insert(faults.end(), changed.begin(), changed.end());  // a row's last fault counts
  return {std::move(blobs), std::move(faults)};
}

void bind(nb::module_& module) {
  nb::class_<Scan>(module, "Scan")
      .def(nb::init<nb::handle, const std::string&>())
      .def("run", run_scan)
      .def_prop_ro("progress", [](const Scan& scan) { return scan.progress.load(); })
      .def("take_entries", take_entries)
      .def("take_restarts", take_restarts);

  module.def("release_memory", [] {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  });

  nb::class_<BoundShards>(module, "Shards")
      .def(nb::init<const nb::list&, const In<int64_t>&, const In<int64_t>&, const In<uint8_t>&,
                    const In<int64_t>&>(),
           nb::arg("paths"), nb::arg("firsts").noconvert(), nb::arg("points").noconvert(),
           nb::arg("windows").noconvert(), nb::arg("versions").noconvert() = nb::none())
      .def("read", read_extents, nb::arg("lane"), nb::arg("files").noconvert(),
           nb::arg("offsets").noconvert(), nb::arg("lengths").noconvert(),
           nb::arg("zipped").noconvert() = nb::none());
}

const Registration registration(bind);

}  // namespace
}  // namespace batchfeed::bindings
