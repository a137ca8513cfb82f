// Many small extents with one system call, for files that are read again and again.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "io/shards.h"

namespace batchfeed {

struct Extent {
  int64_t file, offset, length;
};

// The files are mapped, but only the kernel touches their pages. A file that shrinks or a disk that
// fails therefore gives a refusal, where a load would raise SIGBUS and end the process.
//
// A file that was cut shows zeros up to the end of its last page, so the content needs checksums.
class MappedFiles {
 public:
  static constexpr size_t kMostExtents = 64;

  // Nothing is mapped until `patience` bytes have been asked for, nor beyond `budget` bytes in the
  // whole process. The files must be plain.
  MappedFiles(const Shards& shards, int64_t patience, int64_t budget);
  ~MappedFiles();
  MappedFiles(const MappedFiles&) = delete;
  MappedFiles& operator=(const MappedFiles&) = delete;

  // Copies the extents end to end. After false, they must be read in another way, which also finds
  // the cause. Any thread may call it.
  bool gather(const Extent* extents, size_t count, uint8_t* to);

 private:
  struct Mapping {
    std::atomic<bool> tried{false};
    std::atomic<uint8_t*> data{nullptr};  // set after `size`
    int64_t size = 0;
  };

  void map(int64_t number);

  const Shards& shards_;
  std::vector<Mapping> mappings_;
  std::atomic<int64_t> patience_;
  int64_t budget_;
};

}  // namespace batchfeed
