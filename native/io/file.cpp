#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <system_error>

#include "base/errors.h"

#ifdef __linux__
#include <sys/sysmacros.h>
#endif

namespace batchfeed {
namespace {

BadSample system_fault(int error_number) {
  return BadSample(std::generic_category().message(error_number), error_number);
}

BadSample cut_short(int64_t end, int64_t wanted) {
  return BadSample("the file ends at byte " + std::to_string(end) + ", before byte " +
                   std::to_string(wanted));
}

constexpr int64_t kSecond = 1'000'000'000;

// Times that are centuries away wrap around.
template <class Time>
int64_t nanoseconds_of(const Time& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * kSecond + time.tv_nsec);
}

FileStatus status_in(const struct stat& status) {
#ifdef __APPLE__
  const timespec &modified = status.st_mtimespec, &changed = status.st_ctimespec;
#else
  const timespec &modified = status.st_mtim, &changed = status.st_ctim;
#endif
  return {static_cast<uint64_t>(status.st_dev), status.st_ino, status.st_size,
          nanoseconds_of(modified), nanoseconds_of(changed)};
}

FileVersion version_in(const struct stat& status) {
  const FileStatus all = status_in(status);
  return {all.size, static_cast<int64_t>(static_cast<uint64_t>(all.modified) + all.changed)};
}

int64_t now() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  return nanoseconds_of(time);
}

}  // namespace

FileVersion version_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) throw system_fault(errno);
  return version_in(status);
}

std::optional<FileStatus> fresh_status(const std::string& path) {
#ifdef AT_STATX_FORCE_SYNC
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) == 0) {
    return FileStatus{makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                      static_cast<int64_t>(status.stx_size), nanoseconds_of(status.stx_mtime),
                      nanoseconds_of(status.stx_ctime)};
  }
#endif
  try {
    return File(path).settled_status();  // opening asks the server too
  } catch (const BadSample&) {
    return std::nullopt;
  }
}

// O_NONBLOCK keeps a named pipe from hanging the open; it does nothing to regular files.
File::File(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), opened_(now()) {
  if (descriptor_ < 0) throw system_fault(errno);
  struct stat status{};
  const int error_number = fstat(descriptor_, &status) == 0 ? 0 : errno;
  if (error_number != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw error_number != 0 ? system_fault(error_number) : BadSample("not a regular file");
  }
  version_ = version_in(status);
}

File::~File() { close(descriptor_); }

std::optional<FileStatus> File::settled_status() const {
  struct stat found{};
  if (fstat(descriptor_, &found) != 0 || !(version_in(found) == version_)) return std::nullopt;
  const FileStatus status = status_in(found);
  // File times advance in ticks of up to 10 ms, or of up to two whole seconds. Some stay at 0.
  const int64_t tick = status.changed % kSecond != 0 ? kSecond / 50 : 2 * kSecond;
  if (status.changed <= 0 || status.changed > opened_ - tick) return std::nullopt;
  return status;
}

Bytes File::read(int64_t offset, int64_t length) const {
  require(offset >= 0 && length >= 0, "an extent cannot be negative");
  if (length > size() - offset) throw cut_short(size(), offset + length);
  Bytes bytes;
  const auto done = static_cast<int64_t>(read_into(bytes.allocate(length), offset, length));
  if (done < length) throw cut_short(offset + done, offset + length);
  return bytes;
}

std::optional<Bytes> File::read_if_cached(int64_t length) const {
#ifdef RWF_NOWAIT
  Bytes bytes;
  const iovec buffer{bytes.allocate(length), static_cast<size_t>(length)};
  const ssize_t count = preadv2(descriptor_, &buffer, 1, 0, RWF_NOWAIT);
  if (count == length) return bytes;
  if (count >= 0 || errno == EAGAIN) {
    posix_fadvise(descriptor_, 0, length, POSIX_FADV_WILLNEED);
    return std::nullopt;
  }
#endif
  return read(0, length);  // this file system cannot tell
}

size_t File::read_into(uint8_t* to, int64_t offset, size_t length) const {
  size_t done = 0;
  while (done < length) {
    const ssize_t count = pread(descriptor_, to + done, length - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw system_fault(errno);
    if (count == 0) break;
    done += count;
  }
  return done;
}

}  // namespace batchfeed
