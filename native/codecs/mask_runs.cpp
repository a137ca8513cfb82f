#include "codecs/mask_runs.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "codecs/png.h"
#include "cpu/cpu.h"
#include "io/checksums.h"
#include "io/deflate.h"

namespace batchfeed::png {
namespace {

constexpr size_t kWord = 8, kLine = 64;
constexpr size_t kPixelsPerByte = 12;  // with fewer, the general decoder is as quick
constexpr int64_t kWidest = 1 << 16;   // so that a row's sums cannot overflow
enum Filter : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

// Inflates a few rows at a time, so that they stay in the CPU's cache.
class StoredRows {
 public:
  StoredRows(std::vector<uint8_t> stream, size_t size)
      : stream_(std::move(stream)), size_(size), memory_(kHistory + kFresh + size + 2 * kLine) {
    const bool is_zlib = stream_.size() > 2 && is_zlib_header(stream_.data());
    status_ = is_zlib ? Status::needs_room : Status::corrupt;
    inflater_.input = stream_.data() + (is_zlib ? 2 : 0);
    inflater_.input_size = is_zlib ? stream_.size() - 2 : 0;
    row_ = inflater_.history = inflater_.next = memory_.data();
    inflater_.end = row_ + memory_.size() - 2 * kLine;
  }

  // The next row, after which two lines may be read; null if there is none.
  const uint8_t* next() {
    if (waiting() < size_) refill();
    return waiting() < size_ ? nullptr : std::exchange(row_, row_ + size_);
  }

  // Whether the stream ends here, with this Adler sum.
  bool ends_with(uint32_t sum) {
    refill();
    const size_t at = (inflater_.bit + 7) / 8;
    return status_ == Status::ended && waiting() == 0 && at + 4 <= inflater_.input_size &&
           big_endian32(inflater_.input + at) == sum;
  }

 private:
  using Status = Inflater::Status;
  static constexpr size_t kHistory = 32 << 10, kFresh = 192 << 10;

  size_t waiting() const { return inflater_.next - row_; }

  void refill() {
    if (status_ != Status::needs_room) return;
    if (inflater_.next == inflater_.end) {
      const uint8_t* kept = std::min(row_, inflater_.next - kHistory);
      const ptrdiff_t shift = kept - memory_.data();
      std::memmove(memory_.data(), kept, inflater_.next - kept);
      row_ -= shift;
      inflater_.next -= shift;
    }
    status_ = inflater_.run_to_end();
  }

  std::vector<uint8_t> stream_;
  size_t size_;
  std::vector<uint8_t> memory_;
  Inflater inflater_;
  Status status_;
  uint8_t* row_;
};

struct Run {
  uint32_t end, value;
};

// Adds bytes without carries between them.
uint32_t added(uint32_t a, uint32_t b) {
  constexpr uint32_t kTops = 0x80808080;
  return ((a & ~kTops) + (b & ~kTops)) ^ ((a ^ b) & kTops);
}

template <size_t kBytes>
uint32_t paeth(uint32_t left, uint32_t up, uint32_t corner) {
  if (up == corner || left == corner) return left ^ up ^ corner;
  uint32_t chosen = 0;
  for (size_t shift = 0; shift < 8 * kBytes; shift += 8) {
    const auto part = [&](uint32_t pixel) { return static_cast<int>(pixel >> shift & 0xFF); };
    const int a = part(left), b = part(up), c = part(corner);
    const int to_a = std::abs(b - c), to_b = std::abs(a - c), to_c = std::abs(a + b - 2 * c);
    chosen |= static_cast<uint32_t>(to_a <= std::min(to_b, to_c) ? a
                                    : to_b <= to_c               ? b
                                                                 : c)
              << shift;
  }
  return chosen;
}

// Undoes the filters on runs. Under a stretch of zeros a value goes on, or follows the row above.
template <size_t kBytes>
class RunDecoder {
 public:
  explicit RunDecoder(uint32_t width)
      : width_(width),
        above_(width, {width, 0}),
        runs_(width),
        words_(width * kBytes / kWord + kLine),
        marks_(width + 1 + kWord) {}

  uint32_t adler() const { return high_ << 16 | low_; }

  // The runs of the next stored row, up to the one that ends at the width; null for a bad filter.
  const Run* decode(const uint8_t* stored) {
    const uint8_t filter = *stored, *row = stored + 1;
    if (filter > kPaeth) return nullptr;
    if (filter == kNone) {
      const uint32_t sum = adler32(stored, 1 + width_ * kBytes, adler());
      low_ = sum & 0xFFFF, high_ = sum >> 16;
      unfiltered(row);
    } else {
      mark(row);
      add_to_adler(filter, row);
      (filter == kSub       ? filtered<kSub>(row)
       : filter == kUp      ? filtered<kUp>(row)
       : filter == kAverage ? filtered<kAverage>(row)
                            : filtered<kPaeth>(row));
    }
    above_.swap(runs_);
    return above_.data();
  }

 private:
  static uint32_t pixel_at(const uint8_t* row, size_t x) {
    return little_endian32(row + x * kBytes) & 0xFFFFFFFF >> (32 - 8 * kBytes);
  }

  static uint64_t word_at(const uint8_t* bytes) {
    return uint64_t{little_endian32(bytes + 4)} << 32 | little_endian32(bytes);
  }

  void unfiltered(const uint8_t* row) {
    Run* run = runs_.data();
    for (uint32_t x = 0; x < width_; x = run++->end) {
      const size_t end = end_of_repeats(row, x * kBytes, (width_ - 1) * kBytes, kBytes);
      *run = {static_cast<uint32_t>(end / kBytes + 1), pixel_at(row, x)};
    }
  }

  // Lists the pixels that are not 0, and then the width. Lines and words are sifted without
  // branches.
  void mark(const uint8_t* row) {
    const size_t size = width_ * kBytes;
    uint32_t* const lines = marks_.data();
    uint32_t *line = lines, *word = words_.data(), *to = marks_.data();
    for (uint32_t at = 0; at < size; at += kLine) {
      using Line = uint64_t __attribute__((vector_size(kLine / 2)));
      Line first, second;
      std::memcpy(&first, row + at, sizeof first);
      std::memcpy(&second, row + at + sizeof first, sizeof first);
      first |= second;
      *line = at;
      line += (first[0] | first[1] | first[2] | first[3]) != 0;
    }
    for (const uint32_t* start = lines; start < line; ++start) {
      for (uint32_t at = *start; at < *start + kLine; at += kWord) {
        *word = at;
        word += word_at(row + at) != 0;
      }
    }
    uint32_t unseen = 0;
    for (const uint32_t* at = words_.data(); at < word; ++at) {
      constexpr uint32_t kTouched = kBytes == 3 ? 4 : kWord / kBytes;  // pixels, by one word
      const uint32_t first = *at / kBytes;
      for (uint32_t x = first; x < first + kTouched; ++x) {
        *to = x;
        to += (x >= unseen) & (x < width_) & (pixel_at(row, x) != 0);
      }
      unseen = first + kTouched;
    }
    *to = width_;
  }

  // Zeros add nothing to either sum, so the marked pixels are enough.
  void add_to_adler(uint8_t filter, const uint8_t* row) {
    constexpr uint64_t kModulus = 65521;
    const uint64_t size = width_ * kBytes;
    uint64_t low = low_ + filter, high = high_ + (size + 1) * low;
    for (const uint32_t* x = marks_.data(); *x < width_; ++x) {
      for (size_t at = *x * kBytes, c = 0; c < kBytes; ++c) {
        low += row[at + c];
        high += row[at + c] * (size - at - c);
      }
    }
    low_ = low % kModulus, high_ = high % kModulus;
  }

  template <Filter kFilter>
  void filtered(const uint8_t* row) {
    const uint32_t* mark = marks_.data();
    const Run* over = above_.data();
    Run* run = runs_.data();
    uint32_t left = 0, corner = 0;
    for (uint32_t x = 0; x < width_;) {
      const uint32_t up = over->value;
      uint32_t guess = kFilter == kSub ? left : up;
      if (kFilter == kAverage) guess = (left & up) + ((left ^ up) >> 1 & 0x7F7F7F7F);
      if (kFilter == kPaeth) guess = paeth<kBytes>(left, up, corner);
      const uint32_t value = added(guess, pixel_at(row, x));
      run += (value != left) & (x != 0);
      mark += *mark == x;
      const bool goes_on = kFilter == kSub || kFilter == kPaeth || value == up;
      x = !goes_on ? x + 1 : kFilter == kSub ? *mark : std::min(*mark, over->end);
      *run = {x, value};
      if (kFilter != kSub) over += x == over->end;
      left = value, corner = up;
    }
  }

  uint32_t width_, low_ = 1, high_ = 0;
  std::vector<Run> above_, runs_;
  std::vector<uint32_t> words_, marks_;
};

// Remembers classes by a hash of their values.
class Classes {
 public:
  explicit Classes(const ClassOf& class_of) : class_of_(class_of) { known_.fill({0, class_of(0)}); }

  int of(uint32_t value) {
    auto& entry = known_[value * 0x9E3779B1 >> 22];
    if (entry.first != value) entry = {value, class_of_(value)};
    return entry.second;
  }

 private:
  const ClassOf& class_of_;
  std::array<std::pair<uint32_t, int>, 1024> known_;
};

template <size_t kBytes>
bool paint(StoredRows* rows, Classes* classes, const Image* image) {
  const uint32_t width = image->width;
  RunDecoder<kBytes> decoder(width);
  for (int y = 0; y < image->height; ++y) {
    const uint8_t* stored = rows->next();
    const Run* run = stored ? decoder.decode(stored) : nullptr;
    if (!run) return false;
    uint8_t* const to = image->row(y);
    for (uint32_t x = 0; x < width; x = run++->end) {
      const int found = classes->of(run->value);
      if (found < 0) return false;
      std::memset(to + x, found, run->end - x);
    }
  }
  return rows->ends_with(decoder.adler());
}

}  // namespace

std::optional<Image> decode_runs(const Bytes& file, const ClassOf& class_of, Scratch& scratch) {
  const Header header = read_header(file);
  const Shape shape{static_cast<int>(header.height), static_cast<int>(header.width), 1};
  const int bytes = header.samples();
  if (header.depth != 8 || header.methods != 0 || bytes == 2 || header.width > kWidest ||
      shape.bytes() < kPixelsPerByte * file.size) {
    return {};
  }
  if (header.colour_type == kPalette && (header.palette.size == 0 || header.palette.size % 3 != 0))
    return {};
  StoredRows rows(compressed_rows(file), 1 + shape.row_bytes() * bytes);
  Classes classes(class_of);
  const Image image = Image::allocate(shape, scratch);
  const bool is_sound = bytes == 1   ? cpu::vectorised<paint<1>>(&rows, &classes, &image)
                        : bytes == 3 ? cpu::vectorised<paint<3>>(&rows, &classes, &image)
                                     : cpu::vectorised<paint<4>>(&rows, &classes, &image);
  return is_sound ? std::optional(image) : std::nullopt;
}

}  // namespace batchfeed::png
