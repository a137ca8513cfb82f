// Going through content from front to back.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/inflate.h"

namespace batchfeed {

// As it is, a stream of bytes in memory.
class Stream {
 public:
  Stream(const uint8_t* data, size_t size) : next_(data), available_(size) {}
  virtual ~Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  int64_t position() const { return position_; }

  // The next `count` bytes, valid until the next call, or null if fewer remain.
  const uint8_t* peek(size_t count) {
    if (available_ < count) refill(count);
    return available_ < count ? nullptr : next_;
  }

  // Returns false, and stops at the end, if fewer than `count` bytes remain.
  bool skip(int64_t count);

  void skip_to_end() { skip(INT64_MAX); }

 protected:
  // Makes `count` bytes available, if there are that many.
  virtual void refill(size_t /*count*/) {}
  // With nothing available, passes over up to `count` bytes without reading them.
  virtual void leap(int64_t /*count*/) {}

  const uint8_t* next_;
  size_t available_;
  int64_t position_ = 0;
};

// The content of a file.
class FileStream : public Stream {
 public:
  // `report` is told now and then how many of the file's bytes are done, and may throw.
  FileStream(const File& file, bool compressed, std::function<void(int64_t)> report);

  // False if the rest of the content is surely shorter than `count`.
  bool may_hold(uint64_t count) const;

  // Only plain files can go back.
  void seek(int64_t position);

  // Why the content ended early; empty if it did not.
  std::string failure() const { return inflation_ ? inflation_->failure() : std::string(); }

  Restarts take_restarts() { return inflation_ ? inflation_->finish() : Restarts(); }

 private:
  void refill(size_t count) override;
  void leap(int64_t count) override;

  const File& file_;
  std::optional<Inflation> inflation_;
  std::function<void(int64_t)> report_;
  std::vector<uint8_t> buffer_;
  size_t appetite_;  // how much a plain file is read at once
};

}  // namespace batchfeed
