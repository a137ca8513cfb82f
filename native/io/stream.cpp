#include "io/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/errors.h"

namespace batchfeed {
namespace {

constexpr size_t kSmallRead = 2048, kLargeRead = 256 << 10;

}  // namespace

bool Stream::skip(int64_t count) {
  for (const int64_t start = position_; position_ - start < count;) {
    if (available_ == 0) leap(count - (position_ - start));
    const int64_t missing = count - (position_ - start);
    if (missing > 0 && peek(1) == nullptr) return false;
    const size_t step = std::min<uint64_t>(missing, available_);
    next_ += step;
    available_ -= step;
    position_ += static_cast<int64_t>(step);
  }
  return true;
}

FileStream::FileStream(const File& file, bool compressed, std::function<void(int64_t)> report)
    : Stream(nullptr, 0),
      file_(file),
      report_(std::move(report)),
      appetite_(compressed ? kLargeRead : kSmallRead) {
  if (compressed) inflation_.emplace(file);
}

bool FileStream::may_hold(uint64_t count) const {
  constexpr int64_t kBestDeflateRatio = 1032;
  const int64_t size = inflation_ ? file_.size() * kBestDeflateRatio : file_.size();
  return count <= static_cast<uint64_t>(std::max<int64_t>(size - position_, 0));
}

void FileStream::seek(int64_t position) {
  require(!inflation_, "a compressed stream cannot seek");
  position_ = position;
  available_ = 0;
}

void FileStream::refill(size_t count) {
  if (available_ > 0) std::memmove(buffer_.data(), next_, available_);
  const size_t size = std::max(count, appetite_);
  if (buffer_.size() < size) buffer_.resize(size);
  next_ = buffer_.data();
  uint8_t* to = buffer_.data() + available_;
  if (inflation_) {
    available_ += inflation_->read(to, size - available_);
  } else {
    available_ +=
        file_.read_into(to, position_ + static_cast<int64_t>(available_), size - available_);
    appetite_ = std::min(2 * appetite_, kLargeRead);
  }
  report_(inflation_ ? inflation_->consumed() : position_);
}

// Of large records only the headers are read.
void FileStream::leap(int64_t count) {
  if (inflation_) return;
  position_ += std::clamp<int64_t>(file_.size() - position_, 0, count);
  if (count > static_cast<int64_t>(4 * kSmallRead)) appetite_ = kSmallRead;
}

}  // namespace batchfeed
