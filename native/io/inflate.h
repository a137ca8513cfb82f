// Random access into gzip and zlib files.
//
// One pass notes restart points between deflate blocks. Inflating from one needs the 32 KiB of
// content before it, but only the bytes that later matches refer to, so only those are kept.
// For JPEGs that is next to nothing.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/file.h"

namespace batchfeed {

// Whether a file that starts with these three bytes claims to be gzip or zlib.
bool looks_compressed(const uint8_t* head);

// The content from one point to the next is a span. A file's last point only marks its end.
struct RestartPoint {
  int64_t content;  // offset in the inflated content
  int64_t bit;      // offset in the file, in bits
  int64_t window;   // offset among the packed windows; the next point's is where it ends
};

struct Restarts {
  std::vector<RestartPoint> points;
  std::vector<uint8_t> windows;
};

// Inflates a whole file, with any number of members, checks it, and notes its restart points.
class Inflation {
 public:
  explicit Inflation(const File& file);
  ~Inflation();
  Inflation(const Inflation&) = delete;
  Inflation& operator=(const Inflation&) = delete;

  // The next bytes of content; 0 at the end, or where damage begins.
  size_t read(uint8_t* to, size_t capacity);

  int64_t consumed() const;            // bytes of the file
  const std::string& failure() const;  // empty unless damage ended the content
  Restarts finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Inflates `length` bytes that lie `skip` bytes into the span that starts at `point`.
void inflate_span(const File& file, const RestartPoint* point, const uint8_t* windows, int64_t skip,
                  uint8_t* to, size_t length);

}  // namespace batchfeed
