#include "io/inflate.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/errors.h"
#include "io/checksums.h"
#include "io/deflate.h"

namespace batchfeed {

bool looks_compressed(const uint8_t* head) {
  if (head[0] == 0x1f && head[1] == 0x8b) return head[2] == 8;
  return is_zlib_header(head);
}

namespace {

constexpr size_t kWindow = 32768;
constexpr int64_t kSpan = 65536;  // the least content between two points of one member
using Window = std::array<uint8_t, kWindow>;

using Status = Inflater::Status;

// An inflater that feeds itself from a file, and keeps its own window.
class FileInflater {
 public:
  FileInflater(const File& file, size_t input_size)
      : file_(file), memory_(new uint8_t[kOutput + input_size]), capacity_(input_size) {
    core_.input = memory_.get() + kOutput;
    start(0);
  }

  // Goes to the start of a deflate block, after `window` or at the start of a member.
  void start(int64_t bit, const Window* window = nullptr) {
    core_.reset();
    core_.history = core_.next = memory_.get();
    if (window) core_.next = std::copy(window->begin(), window->end(), core_.history);
    status = Status::between_blocks;
    seek(bit);
  }

  int64_t bit() const { return 8 * offset_ + static_cast<int64_t>(core_.bit); }
  int64_t consumed() const { return (bit() + 7) / 8; }

  // The next whole byte of the file, or -1 at its end.
  int take_byte() {
    core_.bit = (core_.bit + 7) / 8 * 8;
    if (core_.bit / 8 == core_.input_size && !read_more()) return -1;
    core_.bit += 8;
    return core_.input[core_.bit / 8 - 1];
  }

  // Inflates within one block, and gives the bytes made. Without `to`, they are passed over.
  size_t step(uint8_t* to, size_t capacity) {
    uint8_t* const end = memory_.get() + kOutput;
    if (core_.next == end) core_.next = std::copy(end - kWindow, end, core_.history);
    uint8_t* const first = core_.next;
    core_.end = first + std::min<size_t>(capacity, end - first);
    do {
      status = core_.run();
    } while (status == Status::needs_input && read_more());
    if (to) std::copy(first, core_.next, to);
    return core_.next - first;
  }

  bool can_go_on() const {
    return status == Status::between_blocks || status == Status::needs_room;
  }

  // Gives fewer than `length` bytes only at the member's end or at damage.
  size_t fill(uint8_t* to, size_t length) {
    size_t done = 0;
    while (done < length && can_go_on()) done += step(to ? to + done : nullptr, length - done);
    return done;
  }

  Window window() const {
    Window window{};
    const ptrdiff_t size = std::min<ptrdiff_t>(core_.next - core_.history, kWindow);
    std::copy_backward(core_.next - size, core_.next, window.end());
    return window;
  }

  std::string complaint() const {
    const bool corrupt = status == Status::corrupt;
    const int64_t place = status == Status::needs_input ? file_.size() : consumed();
    return std::string("the compressed data is ") + (corrupt ? "corrupt" : "cut off") +
           " at byte " + std::to_string(place) + " of the file";
  }

  Status status = Status::between_blocks;

 private:
  static constexpr size_t kOutput = 4 * kWindow;

  void seek(int64_t bit) {
    if (bit < 8 * offset_ || bit > 8 * (offset_ + static_cast<int64_t>(core_.input_size))) {
      offset_ = bit / 8;
      core_.input_size = file_.read_into(memory_.get() + kOutput, offset_, capacity_);
    }
    core_.bit = std::min<size_t>(bit - 8 * offset_, 8 * core_.input_size);
  }

  // Keeps the input that has not been used. False if the file has no more.
  bool read_more() {
    uint8_t* const input = memory_.get() + kOutput;
    const size_t used = core_.bit / 8, kept = core_.input_size - used;
    std::memmove(input, input + used, kept);
    offset_ += static_cast<int64_t>(used);
    core_.bit %= 8;
    core_.input_size = kept + file_.read_into(input + kept, offset_ + static_cast<int64_t>(kept),
                                              capacity_ - kept);
    return core_.input_size > kept;
  }

  const File& file_;
  std::unique_ptr<uint8_t[]> memory_;  // the output, and then the input
  size_t capacity_;                    // of the input
  int64_t offset_ = 0;                 // of the input in the file
  Inflater core_;
};

// The header and the checksum around a member's blocks: gzip's (RFC 1952) or zlib's.
class Wrapper {
 public:
  explicit Wrapper(FileInflater& file) : file_(file) {}

  // Each gives `ended` if all is well.
  Status read_header(uint8_t first) {
    constexpr int kHasSum = 2, kHasExtra = 4, kHasName = 8, kHasComment = 16, kReserved = 0xE0;
    const uint8_t magic[] = {first, static_cast<uint8_t>(number(1))};
    is_gzip_ = magic[0] == 0x1f && magic[1] == 0x8b;
    size_ = 0;
    sum_ = is_gzip_ ? 0 : 1;
    if (!is_gzip_) return verdict(is_zlib_header(magic));
    const uint32_t method = number(1), flags = number(1);
    if (method != 8 || (flags & kReserved) != 0) return verdict(false);
    for (int i = 0; i < 6; ++i) number(1);  // the time, the level and the system
    for (uint32_t left = flags & kHasExtra ? number(2) : 0; left > 0; --left) number(1);
    for (const int text : {kHasName, kHasComment}) {
      while ((flags & text) != 0 && number(1) != 0) {
      }
    }
    if ((flags & kHasSum) != 0) number(2);
    return verdict(true);
  }

  void add(const uint8_t* content, size_t size) {
    sum_ = is_gzip_ ? crc32(content, size, sum_) : adler32(content, size, sum_);
    size_ += size;
  }

  Status read_trailer() {
    const uint32_t stated = number(4);
    return verdict(is_gzip_ ? number(4) == size_ && stated == sum_
                            : __builtin_bswap32(stated) == sum_);
  }

 private:
  uint32_t number(int bytes) {  // little-endian; zeros past the end of the file
    uint32_t value = 0;
    for (int i = 0; i < bytes && !ran_out_; ++i) {
      const int byte = file_.take_byte();
      ran_out_ = byte < 0;
      if (!ran_out_) value |= static_cast<uint32_t>(byte) << 8 * i;
    }
    return value;
  }

  Status verdict(bool sound) const {
    return ran_out_ ? Status::needs_input : sound ? Status::ended : Status::corrupt;
  }

  FileInflater& file_;
  bool is_gzip_ = false, ran_out_ = false;
  uint32_t sum_ = 0, size_ = 0;
};

// Marks the window's bytes that the blocks from `bit` on refer to. It inflates twice, with windows
// that hold the low and the high byte of each position, so copied bytes spell out their origin.
std::array<bool, kWindow> referenced(FileInflater& inflater, int64_t bit) {
  Window positions, low, high;
  for (size_t i = 0; i < kWindow; ++i) positions[i] = static_cast<uint8_t>(i);
  inflater.start(bit, &positions);
  size_t count = inflater.fill(low.data(), kWindow);
  for (size_t i = 0; i < kWindow; ++i) positions[i] = static_cast<uint8_t>(0x80 | i >> 8);
  inflater.start(bit, &positions);
  count = std::min(count, inflater.fill(high.data(), kWindow));
  // A literal of 128 or more marks one of 128 positions too, which does no harm.
  std::array<bool, 2 * kWindow> marks{};
  for (size_t i = 0; i < count; ++i) marks[high[i] << 8 | low[i]] = true;
  std::array<bool, kWindow> result{};
  std::copy(marks.begin() + kWindow, marks.end(), result.begin());
  return result;
}

// Runs of (start, length, bytes), the numbers in two bytes each.
void pack(const Window& window, const std::array<bool, kWindow>& marks, std::vector<uint8_t>& to) {
  constexpr size_t kGap = 4;  // a shorter gap costs less than a new run
  for (size_t start = 0; start < kWindow; ++start) {
    if (!marks[start]) continue;
    size_t stop = start + 1;
    for (size_t i = stop; i < kWindow && i <= stop + kGap; ++i) {
      if (marks[i]) stop = i + 1;
    }
    for (const size_t number : {start, stop - start}) {
      to.push_back(static_cast<uint8_t>(number));
      to.push_back(static_cast<uint8_t>(number >> 8));
    }
    to.insert(to.end(), window.begin() + start, window.begin() + stop);
    start = stop;
  }
}

void unpack(const uint8_t* from, const uint8_t* end, Window& window) {
  window.fill(0);
  while (end - from >= 4) {
    const size_t start = little_endian16(from), length = little_endian16(from + 2);
    from += 4;
    require(start + length <= kWindow && length <= static_cast<size_t>(end - from),
            "a packed window is malformed");
    std::copy_n(from, length, window.begin() + start);
    from += length;
  }
}

}  // namespace

struct Inflation::State {
  explicit State(const File& file)
      : main(file, size_t{1} << 18), scout(file, kWindow), wrapper(main) {}

  void note_point(bool starts_member) {
    auto& [points, windows] = restarts;
    if (!starts_member && content - points.back().content < kSpan) return;
    if (!points.empty() && points.back().content == content) {  // that span would be empty
      windows.resize(points.back().window);
      points.pop_back();
    }
    points.push_back({content, main.bit(), static_cast<int64_t>(windows.size())});
    if (!starts_member) pack(main.window(), referenced(scout, main.bit()), windows);
  }

  // Zeros may pad a member.
  void next_member() {
    int first = 0;
    while (first == 0) first = main.take_byte();
    ended = first < 0;
    if (ended || !passes(wrapper.read_header(first))) return;
    main.start(main.bit());
    note_point(true);
  }

  bool passes(Status status) {
    main.status = status;
    ended = status != Status::ended;
    if (ended) failure = main.complaint();
    return !ended;
  }

  FileInflater main, scout;
  Wrapper wrapper;
  Restarts restarts;
  int64_t content = 0;
  bool ended = false;
  std::string failure;
};

Inflation::Inflation(const File& file) : state_(std::make_unique<State>(file)) {
  state_->next_member();
}

size_t Inflation::read(uint8_t* to, size_t capacity) {
  State& state = *state_;
  size_t done = 0;
  while (done < capacity && !state.ended) {
    const size_t count = state.main.step(to + done, capacity - done);
    state.wrapper.add(to + done, count);
    done += count;
    state.content += static_cast<int64_t>(count);
    if (state.main.status == Status::between_blocks) state.note_point(false);
    if (state.main.can_go_on()) continue;
    if (state.passes(state.main.status) && state.passes(state.wrapper.read_trailer())) {
      state.next_member();
    }
  }
  return done;
}

int64_t Inflation::consumed() const { return state_->main.consumed(); }

Restarts Inflation::finish() {
  Restarts restarts = std::move(state_->restarts);
  restarts.points.push_back({state_->content, 0, static_cast<int64_t>(restarts.windows.size())});
  return restarts;
}

void inflate_span(const File& file, const RestartPoint* point, const uint8_t* windows, int64_t skip,
                  uint8_t* to, size_t length) {
  FileInflater inflater(file, kWindow);
  Window window;
  unpack(windows + point[0].window, windows + point[1].window, window);
  inflater.start(point->bit, &window);
  if (inflater.fill(nullptr, skip) < static_cast<size_t>(skip) ||
      inflater.fill(to, length) < length) {
    throw BadSample(inflater.complaint());
  }
}

Inflation::~Inflation() = default;

const std::string& Inflation::failure() const { return state_->failure; }

}  // namespace batchfeed
