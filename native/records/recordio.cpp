#include "records/recordio.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"

namespace batchfeed::recordio {
namespace {

constexpr uint32_t kMagic = 0xCED7230A;
constexpr size_t kHeader = 8;

struct Part {
  bool opens, closes;  // its record
  size_t length;

  int64_t extent() const { return static_cast<int64_t>(kHeader + (length + 3) / 4 * 4); }
};

std::optional<Part> part_at(Stream& stream) {
  const uint8_t* header = stream.peek(kHeader);
  if (header == nullptr || little_endian32(header) != kMagic) return std::nullopt;
  const uint32_t word = little_endian32(header + 4),
                 flag = word >> 29;  // whole, first, middle, last
  if (flag > 3) return std::nullopt;
  return Part{flag <= 1, flag == 0 || flag == 3, word & ((1U << 29) - 1)};
}

// Passes over one record, and shows `visit` each part's position and length.
template <class Visit>
bool pass_record(Stream& stream, const Visit& visit) {
  for (bool is_first = true;; is_first = false) {
    const int64_t start = stream.position();
    const std::optional<Part> part = part_at(stream);
    if (!part || part->opens != is_first || !stream.skip(part->extent())) return false;
    visit(start + kHeader, part->length);
    if (part->closes) return true;
  }
}

// Moves to the first record after the one at `start`, or to the end.
bool find_record(FileStream& stream, int64_t start) {
  stream.seek(start);
  while (stream.skip(4)) {
    if (const std::optional<Part> part = part_at(stream); part && part->opens) return true;
  }
  return false;
}

}  // namespace

void scan(FileStream& stream, Entries& entries) {
  while (stream.peek(1) != nullptr) {
    const int64_t start = stream.position();
    const bool has_header = part_at(stream) || stream.peek(kHeader) == nullptr;
    const bool passed = pass_record(stream, [](size_t, size_t) {});
    const int64_t stop = stream.position();
    const bool is_sound = passed && static_cast<uint64_t>(stop - start) <= kLargestEntry;
    if (is_sound && (stream.peek(1) == nullptr || part_at(stream))) {
      entries.add(start, stop);
      continue;
    }
    // No checksum guards a length. It is false if another record starts within it.
    const bool found = find_record(stream, start);
    const int64_t next = stream.position();
    if (is_sound && next >= stop) {
      entries.add(start, stop);
      stream.seek(stop);
    } else if (!has_header) {
      entries.add_damage(start, "it has no RecordIO header" + resuming_at(next, found));
    } else {
      entries.add_damage(
          start, found ? "its header is false" + resuming_at(next, true) : cut_off_at(next));
    }
  }
}

Bytes payload(const Bytes& frame) {
  Stream stream(frame.data, frame.size);
  std::vector<std::pair<size_t, size_t>> parts;
  size_t size = 0;
  const bool passed = pass_record(stream, [&](size_t start, size_t length) {
    size += length + (parts.empty() ? 0 : 4);
    parts.emplace_back(start, length);
  });
  if (!passed || stream.peek(1) != nullptr) {
    throw BadSample("its header has changed since the file was indexed");
  }
  if (parts.size() == 1) return {frame.owner, frame.data + kHeader, size};
  Bytes joined;
  uint8_t* to = joined.allocate(size);
  for (const auto& [start, length] : parts) {
    if (start != kHeader) to = std::copy_n(frame.data, 4, to);  // the magic number
    to = std::copy_n(frame.data + start, length, to);
  }
  return joined;
}

}  // namespace batchfeed::recordio
