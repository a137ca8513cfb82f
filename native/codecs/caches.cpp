#include "codecs/caches.h"

#include "base/hash.h"
#include "io/file.h"

#define XXH_INLINE_ALL
#include <arrow/vendored/xxhash/xxhash.h>

namespace batchfeed {
namespace {

uint64_t word_at(const uint8_t* data) {
  uint64_t word = 0;
  std::memcpy(&word, data, sizeof word);
  return word;
}

uint64_t checksum_of(const Digest& file, const uint8_t* table, size_t size) {
  return fold(fold(file.low, file.high), digest_of(table, size).low);
}

}  // namespace

Digest digest_of(const uint8_t* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

std::vector<uint8_t> EntryIndex::record_of(const Digest& file, const std::vector<uint8_t>& table) {
  const uint64_t checksum = checksum_of(file, table.data(), table.size());
  std::vector<uint8_t> record(sizeof checksum + table.size());
  std::memcpy(record.data(), &checksum, sizeof checksum);
  std::copy(table.begin(), table.end(), record.begin() + sizeof checksum);
  return record;
}

void EntryIndex::add_part(std::string path, const uint64_t* places, size_t count) {
  const auto part = static_cast<uint32_t>(paths_.size());
  paths_.push_back(std::move(path));
  for (; count > 0; --count, places += 3) {
    if (places[1] > INT64_MAX / 2 || places[2] <= sizeof(uint64_t) || places[2] > UINT32_MAX)
      continue;
    places_.push_back(
        {places[0], static_cast<int64_t>(places[1]), static_cast<uint32_t>(places[2]), part});
  }
}

void EntryIndex::sort() {
  std::sort(places_.begin(), places_.end(),
            [](const Place& a, const Place& b) { return a.key < b.key; });
}

Bytes EntryIndex::find(const Digest& file) const {
  auto place = std::partition_point(places_.begin(), places_.end(),
                                    [&](const Place& other) { return other.key < file.low; });
  for (; place != places_.end() && place->key == file.low; ++place) {
    try {
      const Bytes record = File(paths_[place->part]).read(place->offset, place->size);
      Bytes table{record.owner, record.data + sizeof(uint64_t), record.size - sizeof(uint64_t)};
      if (word_at(record.data) == checksum_of(file, table.data, table.size)) return table;
    } catch (const BadSample&) {
      continue;  // a part that is gone or cut short only costs time
    }
  }
  return {};
}

}  // namespace batchfeed
