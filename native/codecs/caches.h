// The caches that spare a decode, or a part of one. Neither changes a pixel.
//
// Both know a file by a hash of its content, so they serve every source and cannot go stale.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/image.h"

namespace batchfeed {

// 128 bits, against accidents and not against attackers. Indexes store it.
struct Digest {
  uint64_t low = 0, high = 0;
  bool operator==(const Digest& other) const { return low == other.low && high == other.high; }
};

Digest digest_of(const uint8_t* data, size_t size);

class PixelCache;  // see cache/pixel_cache.h

// Where JPEGs' entry points lie in the cache folder. A record is a checksum, then the table.
// Records are read when they are needed and never mapped, so the files may change at any time.
class EntryIndex {
 public:
  static std::vector<uint8_t> record_of(const Digest& file, const std::vector<uint8_t>& table);

  // Adds a file of records. `places` has the key, the offset and the size of each.
  void add_part(std::string path, const uint64_t* places, size_t count);
  void sort();  // after the last `add_part`

  // A JPEG's table; empty if there is none, or only a damaged one.
  Bytes find(const Digest& file) const;

  size_t size() const { return places_.size(); }

 private:
  struct Place {
    uint64_t key;  // the digest's low half; the checksum covers all of it
    int64_t offset;
    uint32_t size, part;
  };
  std::vector<std::string> paths_;
  std::vector<Place> places_;
};

struct DecodeCaches {
  PixelCache* cache = nullptr;
  const EntryIndex* index = nullptr;
};

}  // namespace batchfeed
