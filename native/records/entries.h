// What a pass over a record file finds.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace batchfeed {

// Protocol buffers end here too. A header that claims more is taken for damage.
constexpr uint64_t kLargestEntry = INT32_MAX;

// The file's records, or members, each with its framing. A stretch that makes no sense is one
// entry of length 0, so that it is met, and counted, like any other bad sample.
struct Entries {
  std::vector<int64_t> offsets;
  std::vector<uint32_t> lengths;
  std::vector<std::pair<size_t, std::string>> damage;  // entry and cause
  std::string names;                                   // of a tar's entries, each ending in NUL
  std::string comment;                                 // of a tar

  void add(int64_t start, int64_t stop) {
    offsets.push_back(start);
    lengths.push_back(static_cast<uint32_t>(stop - start));
  }

  void add_damage(int64_t offset, std::string cause) {
    damage.emplace_back(offsets.size(), std::move(cause));
    add(offset, offset);
  }

  bool ends_in_damage() const { return !lengths.empty() && lengths.back() == 0; }
};

inline std::string cut_off_at(int64_t end) {
  return "it is cut off: the data ends at byte " + std::to_string(end);
}

// Completes a cause of damage with where reading goes on.
inline std::string resuming_at(int64_t position, bool found) {
  return found ? "; the next sound header is at byte " + std::to_string(position)
               : "; no sound header follows";
}

}  // namespace batchfeed
