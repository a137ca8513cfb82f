// The caches that spare a decode, or a part of one. Neither changes a pixel.
//
// Both know a file by a hash of its content, so they serve every source and cannot go stale.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/image.h"

namespace batchfeed {

// 128 bits, against accidents and not against attackers. Indexes store it.
struct Digest {
  uint64_t low = 0, high = 0;
  bool operator==(const Digest& other) const { return low == other.low && high == other.high; }
};

Digest digest_of(const uint8_t* data, size_t size);

// The name of the function behind it, which depends on the build.
const char* digest_name();

// Decoded images within a budget. Nothing is ever evicted: each epoch visits every sample once,
// so what came first is as useful as anything, and a third of the data serves a third of the reads.
class PixelCache {
 public:
  explicit PixelCache(int64_t budget) : budget_(budget) {}

  // Takes room for an image and its bookkeeping, if there is enough.
  bool reserve(size_t bytes);
  void release(size_t bytes) { used -= cost_of(bytes); }

  std::optional<Image> find(const Digest& key);

  // Copies an image that room has been reserved for.
  Image insert(const Digest& key, const Image& image);

  std::atomic<int64_t> used{0}, hits{0}, misses{0};

 private:
  static int64_t cost_of(size_t bytes) { return static_cast<int64_t>(bytes) + 256; }

  struct Entry {
    Scratch memory;
    Image image;
  };
  struct Hash {
    size_t operator()(const Digest& key) const { return key.low; }
  };

  int64_t budget_;
  std::mutex mutex_;
  std::unordered_map<Digest, Entry, Hash> entries_;
};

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
