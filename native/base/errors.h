#pragma once

#include <stdexcept>
#include <string>

namespace batchfeed {

// One sample's data is unreadable. It fails that row only; any other exception fails the job.
class BadSample : public std::runtime_error {
 public:
  explicit BadSample(const std::string& cause, int error_number = 0)
      : std::runtime_error(cause), error_number(error_number) {}
  int error_number;  // errno, or 0 if the bytes arrived but make no sense
};

// The job's lane was cancelled.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the work was cancelled") {}
};

// Checks what the Python side must guarantee, so that a bug there cannot corrupt memory.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace batchfeed
