// Reading local files.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"

namespace batchfeed {

// What changes when a file's content does.
struct FileVersion {
  int64_t size = 0,
          stamp = 0;  // the stamp is mtime plus ctime, in nanoseconds, as in storage/files.py

  bool operator==(const FileVersion& other) const {
    return size == other.size && stamp == other.stamp;
  }
};

// That of the file which has this name now. Throws BadSample.
FileVersion version_of(const std::string& path);

// All that tells a file from others, and from itself at other times. Times are in nanoseconds.
struct FileStatus {
  uint64_t device = 0, inode = 0;
  int64_t size = 0, modified = 0, changed = 0;
};

// That of the file which has this name now, if there is one. A network file system asks its server.
std::optional<FileStatus> fresh_status(const std::string& path);

// An open regular file. Every failure is a BadSample.
class File {
 public:
  explicit File(const std::string& path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int64_t size() const { return version_.size; }
  FileVersion version() const { return version_; }  // at opening

  // The status, if it vouches for what has been read: it is as at opening, and was old enough then
  // that any later write must change it.
  std::optional<FileStatus> settled_status() const;

  // Exactly `length` bytes from `offset`. Nothing is allocated unless the file holds them.
  Bytes read(int64_t offset, int64_t length) const;

  // The first `length` bytes, unless that means waiting for the disk. The kernel is then asked to
  // fetch them in the background.
  std::optional<Bytes> read_if_cached(int64_t length) const;

  // Up to `length` bytes from `offset`; fewer only at the end of the file.
  size_t read_into(uint8_t* to, int64_t offset, size_t length) const;

 private:
  int descriptor_;
  FileVersion version_;
  int64_t opened_;  // the time, in nanoseconds
};

}  // namespace batchfeed
