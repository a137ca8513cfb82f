// Reading extents of many files, plain or compressed, with few descriptors.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/inflate.h"

namespace batchfeed {

class Shards {
 public:
  // File i has the points [firsts[i], firsts[i + 1]), none if it is plain. `versions` has one for
  // each file, or is null if the files cannot change. The arrays are borrowed.
  Shards(std::vector<std::string> paths, const int64_t* firsts, const RestartPoint* points,
         const uint8_t* windows, const FileVersion* versions = nullptr);
  ~Shards();
  Shards(const Shards&) = delete;
  Shards& operator=(const Shards&) = delete;

  // Gives the memory for an extent. It is called only if the file holds that many bytes.
  using Destination = std::function<uint8_t*()>;

  // Keeps a plain file open from one read to the next, which spares threads a lock that they share.
  struct Latest {
    int64_t number = -1;
    std::shared_ptr<const File> file;
  };

  // Exactly `length` bytes of a file's content. Any thread may call it. Throws BadSample.
  void read(int64_t file, int64_t offset, int64_t length, const Destination& destination,
            Latest& latest) const;

  // Throws a BadSample with ESTALE if the file is gone or has another version. Call it after
  // reading: a write sets a file's time before it changes any byte.
  void check_unchanged(int64_t file) const;

 private:
  void check_version(int64_t file, FileVersion found) const;
  std::shared_ptr<const File> opened(int64_t file) const;
  void inflate(int64_t file, int64_t offset, int64_t length, const Destination& destination) const;
  std::shared_ptr<const Bytes> whole_span(int64_t file, const RestartPoint* point) const;

  uint64_t identity_;  // in the stores that all instances share
  size_t open_limit_;
  std::vector<std::string> paths_;
  const int64_t* firsts_;
  const RestartPoint* points_;
  const uint8_t* windows_;
  const FileVersion* versions_;
};

}  // namespace batchfeed
