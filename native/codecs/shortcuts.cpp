#include "codecs/shortcuts.h"

#include "base/hash.h"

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

// Four independent lanes, each folding 16 bytes at a time through a 128-bit product.
Digest digest_of(const uint8_t* data, size_t size) {
  constexpr size_t kLanes = 4, kBlock = 16 * kLanes;
  uint64_t lanes[kLanes], salts[kLanes];
  for (size_t i = 0; i < kLanes; ++i) {
    lanes[i] = fold(size, i);
    salts[i] = fold(0, i);
  }
  const auto absorb = [&](const uint8_t* block) {
    for (size_t i = 0; i < kLanes; ++i, block += 16) {
      const uint64_t a = word_at(block) ^ salts[i], b = word_at(block + 8) ^ lanes[i];
      const __uint128_t product = static_cast<__uint128_t>(a) * b;
      lanes[i] = (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) + a + b;
    }
  };
  for (; size >= kBlock; size -= kBlock, data += kBlock) absorb(data);
  uint8_t last[kBlock] = {};
  std::copy_n(data, size, last);
  absorb(last);
  Digest digest{1, 2};
  for (const uint64_t lane : lanes) digest = {fold(digest.low, lane), fold(digest.high, lane)};
  return digest;
}

bool PixelCache::reserve(size_t bytes) {
  for (int64_t before = used; before + cost_of(bytes) <= budget_;) {
    if (used.compare_exchange_weak(before, before + cost_of(bytes))) return true;
  }
  return false;
}

std::optional<Image> PixelCache::find(const Digest& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) {
    ++misses;
    return std::nullopt;
  }
  ++hits;
  return found->second.image;
}

Image PixelCache::insert(const Digest& key, const Image& image) {
  Entry entry;
  entry.image = Image::allocate(image, entry.memory);
  for (int y = 0; y < image.height; ++y) {
    std::memcpy(entry.image.row(y), image.row(y), image.row_bytes());
  }
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = entries_.try_emplace(key, std::move(entry));
  if (!is_new) release(image.bytes());  // another thread was quicker
  return place->second.image;
}

std::vector<uint8_t> EntryIndex::record_of(const Digest& file, const std::vector<uint8_t>& table) {
  const uint64_t checksum = checksum_of(file, table.data(), table.size());
  std::vector<uint8_t> record(sizeof checksum + table.size());
  std::memcpy(record.data(), &checksum, sizeof checksum);
  std::copy(table.begin(), table.end(), record.begin() + sizeof checksum);
  return record;
}

void EntryIndex::add(const Digest& file, const uint8_t* record, size_t size) {
  if (size > sizeof(uint64_t)) places_.push_back({file.low, record, size});
}

void EntryIndex::sort() {
  std::sort(places_.begin(), places_.end(),
            [](const Place& a, const Place& b) { return a.key < b.key; });
}

Bytes EntryIndex::find(const Digest& file) const {
  auto place = std::partition_point(places_.begin(), places_.end(),
                                    [&](const Place& other) { return other.key < file.low; });
  for (; place != places_.end() && place->key == file.low; ++place) {
    Bytes table{nullptr, place->record + sizeof(uint64_t), place->size - sizeof(uint64_t)};
    if (word_at(place->record) == checksum_of(file, table.data, table.size)) return table;
  }
  return {};
}

}  // namespace batchfeed
