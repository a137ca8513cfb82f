#include "io/mapped.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <memory>

#include "base/errors.h"

namespace batchfeed {
namespace {

constexpr int64_t kMostMappings = 8192;  // Linux allows a process some 65,000 of any kind

std::atomic<int64_t> mapped_files{0}, mapped_bytes{0};

bool kernel_copy([[maybe_unused]] const iovec* from, [[maybe_unused]] size_t count,
                 [[maybe_unused]] const iovec& to) {
#ifdef __linux__
  return process_vm_writev(getpid(), from, count, &to, 1, 0) == static_cast<ssize_t>(to.iov_len);
#else
  return false;
#endif
}

// Sandboxes may forbid the call.
bool kernel_copies() {
  uint8_t from = 0, to = 0;
  const iovec source{&from, 1};
  return kernel_copy(&source, 1, {&to, 1});
}

void give_back(int64_t bytes) {
  --mapped_files;
  mapped_bytes -= bytes;
}

}  // namespace

MappedFiles::MappedFiles(const Shards& shards, int64_t patience, int64_t budget)
    : shards_(shards),
      mappings_(budget > 0 ? shards.size() : 0),
      patience_(patience),
      budget_(budget) {}

MappedFiles::~MappedFiles() {
  for (const Mapping& mapping : mappings_) {
    if (mapping.data == nullptr) continue;
    munmap(mapping.data, mapping.size);
    give_back(mapping.size);
  }
}

// One thread tries, once. The others do not wait for it, so there is no lock that a fork could
// copy.
void MappedFiles::map(int64_t number) {
  Mapping& mapping = mappings_[number];
  if (mapping.tried || mapping.tried.exchange(true) || !kernel_copies()) return;
  std::shared_ptr<const File> file;
  try {
    file = shards_.opened(number);
  } catch (const BadSample&) {
    return;
  }
  const int64_t files = ++mapped_files, bytes = mapped_bytes += file->size();
  void* address = files > kMostMappings || bytes > budget_
                      ? MAP_FAILED
                      : mmap(nullptr, file->size(), PROT_READ, MAP_SHARED, file->descriptor(), 0);
  if (address == MAP_FAILED) return give_back(file->size());
  mapping.size = file->size();
  mapping.data = static_cast<uint8_t*>(address);
}

bool MappedFiles::gather(const Extent* extents, size_t count, uint8_t* to) {
  require(count <= kMostExtents, "there are too many extents");
  if (mappings_.empty()) return false;
  int64_t total = 0;
  for (size_t i = 0; i < count; ++i) total += extents[i].length;
  if (patience_ > 0) {
    patience_ -= total;
    return false;
  }
  iovec parts[kMostExtents];
  for (size_t i = 0; i < count; ++i) {
    const auto [file, offset, length] = extents[i];
    if (static_cast<size_t>(file) >= mappings_.size() || offset < 0 || length < 0) return false;
    map(file);
    uint8_t* data = mappings_[file].data;
    if (data == nullptr || length > mappings_[file].size - offset) return false;
    parts[i] = {data + offset, static_cast<size_t>(length)};
    __builtin_prefetch(parts[i].iov_base);  // which cannot fault
  }
  return kernel_copy(parts, count, {to, static_cast<size_t>(total)});
}

}  // namespace batchfeed
