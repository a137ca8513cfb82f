// A hash table in memory that processes share. It only grows, and takes no lock.
//
// An entry is written whole, and then linked in by one atomic exchange. So a process that is
// killed at any point leaves the table sound, and loses only the room that it had taken.
#pragma once

#include <atomic>
#include <cstring>
#include <type_traits>

#include "base/image.h"
#include "codecs/caches.h"

namespace batchfeed {

class SharedTable {
 public:
  // The size of the file that holds a table with this budget. Only what is used takes memory.
  static int64_t file_size(int64_t budget);

  // Takes over `descriptor`: a file of `file_size(budget)` that cannot shrink, and holds zeros or
  // such a table. With -1, the table is this process's own. Throws std::bad_alloc.
  SharedTable(int64_t budget, int descriptor);
  ~SharedTable();
  SharedTable(const SharedTable&) = delete;
  SharedTable& operator=(const SharedTable&) = delete;

  int64_t used() const { return taken().load(std::memory_order_relaxed); }
  bool has_room(const Shape& shape) const { return used() + cost_of(shape.bytes()) <= budget_; }

  // Both return whether the table now has the key. It may be full, or the machine out of memory.
  bool add_image(const Digest& key, const Image& image) {
    return add(key, static_cast<const Shape*>(&image), sizeof(Shape), image);
  }
  template <class Note>
  bool add_note(const Digest& key, const Note& note) {
    static_assert(std::is_trivially_copyable_v<Note> && sizeof note <= kNoteBytes);
    return add(key, &note, sizeof note, {});
  }

  // The pixels last as long as the table, and cannot be written.
  std::optional<Image> image(const Digest& key) const;
  template <class Note>
  std::optional<Note> note(const Digest& key) const {
    const Entry* entry = find(key);
    if (!entry) return std::nullopt;
    Note note;
    std::memcpy(&note, entry->note, sizeof note);
    return note;
  }

 private:
  using Offset = std::atomic<int64_t>;
  static_assert(Offset::is_always_lock_free);
  static constexpr size_t kNoteBytes = 64;

  // An image's pixels follow its entry, at the next multiple of 64 bytes.
  struct Entry {
    int64_t next;  // the offset of the next one in its bucket, or 0
    Digest key;
    uint8_t note[kNoteBytes];
  };

  // The entry, the gaps that align it and its pixels, and the slack after those.
  static int64_t cost_of(size_t pixel_bytes) {
    return pixel_bytes > 0 ? static_cast<int64_t>(pixel_bytes) + 256 : 96;
  }

  // The memory is the count of bytes taken, the buckets, and from `start_` on the entries.
  Offset& taken() const { return *reinterpret_cast<Offset*>(memory_); }
  Offset& bucket(const Digest& key) const { return (&taken())[1 + key.low % buckets_]; }

  const Entry* find(const Digest& key) const;
  bool add(const Digest& key, const void* note, size_t note_bytes, const Image& image);
  bool write(int64_t offset, const void* data, size_t size);
  void close();

  int64_t budget_, start_;
  size_t buckets_;
  int descriptor_;
  uint8_t* memory_ = nullptr;
};

}  // namespace batchfeed
