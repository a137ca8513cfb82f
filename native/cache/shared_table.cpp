#include "cache/shared_table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>

namespace batchfeed {
namespace {

int64_t rounded_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

// Whole pages for a count and the buckets, of which there is about one for 16 KiB of budget.
int64_t start_of_entries(int64_t budget) {
  return rounded_up(std::clamp<int64_t>(budget >> 11, 1, 16 << 20), sysconf(_SC_PAGESIZE));
}

}  // namespace

int64_t SharedTable::file_size(int64_t budget) { return start_of_entries(budget) + budget; }

SharedTable::SharedTable(int64_t budget, int descriptor)
    : budget_(budget),
      start_(start_of_entries(budget)),
      buckets_(start_ / sizeof(Offset) - 1),
      descriptor_(descriptor) {
  const int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void* memory = mmap(nullptr, start_ + budget, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  bool is_ready = memory != MAP_FAILED;
  if (is_ready) memory_ = static_cast<uint8_t*>(memory);
#ifdef __linux__
  if (is_ready && descriptor >= 0) {
    madvise(memory_, start_ + budget, MADV_DONTDUMP);
    mprotect(memory_ + start_, budget, PROT_READ);  // a stray write must not reach other ranks
    int error = EINTR;
    while (error == EINTR) error = posix_fallocate(descriptor, 0, start_);
    is_ready = error == 0;
  }
#endif
  if (!is_ready) {
    close();
    throw std::bad_alloc();
  }
}

SharedTable::~SharedTable() { close(); }

void SharedTable::close() {
  if (memory_) munmap(memory_, start_ + budget_);
  if (descriptor_ >= 0) ::close(descriptor_);
}

const SharedTable::Entry* SharedTable::find(const Digest& key) const {
  for (int64_t offset = bucket(key).load(std::memory_order_acquire); offset != 0;) {
    const auto* entry = reinterpret_cast<const Entry*>(memory_ + offset);
    if (entry->key == key) return entry;
    offset = entry->next;
  }
  return nullptr;
}

std::optional<Image> SharedTable::image(const Digest& key) const {
  const Entry* entry = find(key);
  if (!entry) return std::nullopt;
  Shape shape;
  std::memcpy(&shape, entry->note, sizeof shape);
  uint8_t* pixels = memory_ + rounded_up(reinterpret_cast<const uint8_t*>(entry + 1) - memory_, 64);
  return Image{shape, pixels, shape.row_bytes(), pixels + shape.bytes() + Scratch::kSlack};
}

bool SharedTable::add(const Digest& key, const void* note, size_t note_bytes, const Image& image) {
  static_assert(sizeof(Entry) + 7 <= 96 && sizeof(Entry) + 7 + 63 + Scratch::kSlack <= 256);
  if (find(key)) return true;
  const size_t size = image.bytes();
  int64_t before = used();
  do {
    if (before + cost_of(size) > budget_) return false;
  } while (!taken().compare_exchange_weak(before, before + cost_of(size)));

  const int64_t offset = rounded_up(start_ + before, alignof(Entry));
  if (size > 0) {
    Scratch scratch;
    Image packed = image;
    if (image.stride != image.row_bytes()) {
      packed = Image::allocate(image, scratch);
      for (int y = 0; y < image.height; ++y) {
        std::memcpy(packed.row(y), image.row(y), image.row_bytes());
      }
    }
    const uint8_t slack[Scratch::kSlack] = {};
    const int64_t pixels = rounded_up(offset + static_cast<int64_t>(sizeof(Entry)), 64);
    if (!write(pixels, packed.data, size)) return false;
    if (!write(pixels + static_cast<int64_t>(size), slack, sizeof slack)) return false;
  }
  Entry entry{bucket(key).load(), key, {}};
  std::memcpy(entry.note, note, note_bytes);
  do {
    if (!write(offset, &entry, sizeof entry)) return false;
  } while (!bucket(key).compare_exchange_strong(entry.next, offset));
  return true;
}

// Touching a shared page for which there is no memory raises SIGBUS, where pwrite only fails. So
// every page is written this way before anything reads it.
bool SharedTable::write(int64_t offset, const void* data, size_t size) {
  if (descriptor_ < 0) {
    std::memcpy(memory_ + offset, data, size);
    return true;
  }
  for (size_t done = 0; done < size;) {
    const ssize_t count = pwrite(descriptor_, static_cast<const uint8_t*>(data) + done, size - done,
                                 offset + static_cast<int64_t>(done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

}  // namespace batchfeed
