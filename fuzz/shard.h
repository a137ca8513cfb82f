// Indexing an input as a record file, and reading it back by that index.
#pragma once

#include <unistd.h>

#include "fuzz.h"
#include "io/shards.h"
#include "records/scan.h"

namespace batchfeed::fuzz {

// The path of a file that holds `bytes` until the next call.
inline std::string on_disk(const Bytes& bytes) {
  static const int file = fileno(std::tmpfile());
  const auto size = static_cast<ssize_t>(bytes.size);
  check(pwrite(file, bytes.data, size, 0) == size && ftruncate(file, size) == 0, "it is written");
  return "/dev/fd/" + std::to_string(file);
}

inline std::optional<Bytes> extent_of(const Shards& shards, int64_t offset, int64_t length) {
  return unless_refused([&] {
    Bytes bytes;
    Shards::Latest latest;
    shards.read(0, offset, length, [&] { return bytes.allocate(length); }, latest);
    return bytes;
  });
}

// Gives `parse` the whole file, as after a change behind the index's back, and then each entry.
template <class Parse>
void read_shard(const Bytes& file, Framing framing, Parse parse) {
  unless_refused([&] { return parse(file); });
  const std::string path = on_disk(file);
  const auto scanned = unless_refused([&] { return scan_file(path, framing, [](int64_t) {}); });
  if (!scanned) return;
  const Entries& entries = scanned->entries;
  const Restarts& restarts = scanned->restarts;
  const size_t count = entries.offsets.size();
  const size_t empty = std::count(entries.lengths.begin(), entries.lengths.end(), 0U);
  check(empty == entries.damage.size(), "all damage has a cause");
  if (framing == Framing::tar) {
    const size_t names = std::count(entries.names.begin(), entries.names.end(), '\0');
    check(names == count, "each entry has one name");
  }
  const int64_t firsts[] = {0, static_cast<int64_t>(restarts.points.size())};
  const Shards shards({path}, firsts, restarts.points.data(), restarts.windows.data());
  int64_t end = 0;
  for (size_t i = 0; i < count; ++i) {
    if (entries.lengths[i] == 0) continue;
    check(entries.offsets[i] >= end, "entries do not overlap");
    end = entries.offsets[i] + entries.lengths[i];
    const auto frame = extent_of(shards, entries.offsets[i], entries.lengths[i]);
    check(frame || !entries.damage.empty(), "the entries of a sound file can be read");
    if (frame) unless_refused([&] { return parse(*frame); });
  }
}

}  // namespace batchfeed::fuzz
