#include "io/shards.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "base/errors.h"
#include "io/recent.h"

namespace batchfeed {
namespace {

// Small extents share their span with many others, so the span is kept for them.
constexpr int64_t kSmallExtent = 32 << 10;
constexpr int64_t kLargestKeptSpan = 32 << 20;
constexpr size_t kSpanBudget = size_t{256} << 20;

size_t open_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 8, 1, 64);
}

std::atomic<uint64_t> instances{0};

}  // namespace

Shards::Shards(std::vector<std::string> paths, const int64_t* firsts, const RestartPoint* points,
               const uint8_t* windows, const FileVersion* versions)
    : identity_(instances++),
      open_limit_(open_file_limit()),
      paths_(std::move(paths)),
      firsts_(firsts),
      points_(points),
      windows_(windows),
      versions_(versions) {
  // Made here, and not by a worker in whose midst another thread might fork.
  Recent<File>::shared();
  Recent<Bytes>::shared();
}

Shards::~Shards() {
  Recent<File>::shared().forget(identity_);
  Recent<Bytes>::shared().forget(identity_);
}

void Shards::read(int64_t file, int64_t offset, int64_t length, const Destination& destination,
                  Latest& latest) const {
  require(file >= 0 && static_cast<size_t>(file) < paths_.size(), "there is no such file");
  require(offset >= 0 && length >= 0, "an extent cannot be negative");
  if (firsts_[file] != firsts_[file + 1]) {
    inflate(file, offset, length, destination);
    return;
  }
  if (latest.number != file) latest = {file, opened(file)};
  int64_t end = latest.file->size();
  if (length <= end - offset) {
    end = offset + static_cast<int64_t>(latest.file->read_into(destination(), offset, length));
  }
  if (length > end - offset) throw BadSample("the file ends at byte " + std::to_string(end));
}

void Shards::check_unchanged(int64_t file) const {
  if (versions_ == nullptr) return;
  try {
    check_version(file, version_of(paths_[file]));
  } catch (const BadSample& bad) {
    if (bad.error_number != ENOENT) throw;
    throw BadSample("the file has been removed since the source was opened", ESTALE);
  }
}

void Shards::check_version(int64_t file, FileVersion found) const {
  if (versions_ == nullptr || found == versions_[file]) return;
  throw BadSample("the file has changed since the source was opened; open it again", ESTALE);
}

std::shared_ptr<const File> Shards::opened(int64_t file) const {
  auto& files = Recent<File>::shared();
  auto found = files.find({identity_, file});
  if (!found) {
    found = std::make_shared<const File>(paths_[file]);
    check_version(file, found->version());
    files.keep({identity_, file}, found, 1, open_limit_);
  }
  return found;
}

void Shards::inflate(int64_t file, int64_t offset, int64_t length,
                     const Destination& destination) const {
  const RestartPoint* last = points_ + firsts_[file + 1] - 1;
  if (length > last->content - offset) {
    throw BadSample("the content ends at byte " + std::to_string(last->content));
  }
  const auto is_before = [](int64_t at, const RestartPoint& point) { return at < point.content; };
  const RestartPoint* next = std::upper_bound(points_ + firsts_[file], last, offset, is_before);
  uint8_t* to = destination();
  for (int64_t done = 0; done < length; ++next) {
    const RestartPoint* point = next - 1;
    const int64_t size = next->content - point->content, skip = offset + done - point->content;
    const int64_t count = std::min(length - done, size - skip);
    if (size <= kLargestKeptSpan && length <= std::max(kSmallExtent, size / 4)) {
      std::copy_n(whole_span(file, point)->data + skip, count, to + done);
    } else {
      inflate_span(*opened(file), point, windows_, skip, to + done, count);
    }
    done += count;
  }
}

std::shared_ptr<const Bytes> Shards::whole_span(int64_t file, const RestartPoint* point) const {
  auto& spans = Recent<Bytes>::shared();
  const Recent<Bytes>::Key key{identity_, point - points_};
  if (auto found = spans.find(key)) return found;
  const size_t size = point[1].content - point[0].content;
  const auto span = std::make_shared<Bytes>();
  inflate_span(*opened(file), point, windows_, 0, span->allocate(size), size);
  constexpr size_t kBookkeeping = 256;
  spans.keep(key, span, size + kBookkeeping, kSpanBudget);
  return span;
}

}  // namespace batchfeed
