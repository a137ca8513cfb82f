#include "io/inflate.h"

#include <algorithm>
#include <array>
#include <new>

#include "base/errors.h"

#ifdef BATCHFEED_ZLIB
#include <zlib.h>
#endif

namespace batchfeed {

bool looks_compressed(const uint8_t* head) {
  if (head[0] == 0x1f && head[1] == 0x8b) return head[2] == 8;
  return (head[0] & 0x8f) == 8 && big_endian16(head) % 31 == 0 && (head[1] & 0x20) == 0;
}

#ifdef BATCHFEED_ZLIB

namespace {

constexpr size_t kWindow = 32768;
constexpr int64_t kSpan = 65536;  // the least content between two points of one member
using Window = std::array<uint8_t, kWindow>;

// A zlib stream that feeds itself from a file.
class Inflater {
 public:
  static constexpr int kRaw = -15, kWrapped = 15 + 32;

  Inflater(const File& file, int format, size_t input_size)
      : file_(file), input_(new uint8_t[input_size]), input_size_(input_size) {
    if (inflateInit2(&stream, format) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() { inflateEnd(&stream); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  // Goes to the start of a deflate block.
  void restart(int64_t bit, const Window& window) {
    inflateReset(&stream);
    stream.avail_in = 0;
    next_ = bit / 8;
    if (const int used = static_cast<int>(bit % 8); used != 0 && has_input()) {
      inflatePrime(&stream, 8 - used, *stream.next_in >> used);
      skip_byte();
    }
    inflateSetDictionary(&stream, window.data(), kWindow);
  }

  bool has_input() {
    if (stream.avail_in == 0) {
      stream.next_in = input_.get();
      stream.avail_in = file_.read_into(input_.get(), next_, input_size_);
      next_ += stream.avail_in;
    }
    return stream.avail_in != 0;
  }

  void skip_byte() {
    ++stream.next_in;
    --stream.avail_in;
  }

  // One call of zlib. Gives the bytes made; `status` is Z_BUF_ERROR if the file has run out.
  size_t step(uint8_t* to, size_t capacity, int flush) {
    has_input();
    stream.next_out = to;
    stream.avail_out = std::min(capacity, size_t{1} << 30);
    status = inflate(&stream, flush);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    return stream.next_out - to;
  }

  // Gives fewer than `length` bytes only at the member's end or at damage.
  size_t fill(uint8_t* to, size_t length) {
    size_t done = 0;
    for (status = Z_OK; done < length && status == Z_OK;) {
      done += step(to + done, length - done, Z_NO_FLUSH);
    }
    return done;
  }

  int64_t consumed() const { return next_ - stream.avail_in; }

  std::string complaint() const {
    const std::string place = " at byte " + std::to_string(consumed()) + " of the file";
    if (status == Z_BUF_ERROR || status == Z_STREAM_END)
      return "the compressed data is cut off" + place;
    return "the compressed data is corrupt" + place + " (" +
           (stream.msg ? stream.msg : "it needs a dictionary") + ")";
  }

  z_stream stream{};
  int status = Z_OK;

 private:
  const File& file_;
  std::unique_ptr<uint8_t[]> input_;
  size_t input_size_;
  int64_t next_ = 0;
};

// Marks the window's bytes that the blocks from `bit` on refer to. It inflates twice, with windows
// that hold the low and the high byte of each position, so copied bytes spell out their origin.
std::array<bool, kWindow> referenced(Inflater& inflater, int64_t bit) {
  Window positions, low, high;
  for (size_t i = 0; i < kWindow; ++i) positions[i] = static_cast<uint8_t>(i);
  inflater.restart(bit, positions);
  size_t count = inflater.fill(low.data(), kWindow);
  for (size_t i = 0; i < kWindow; ++i) positions[i] = static_cast<uint8_t>(0x80 | i >> 8);
  inflater.restart(bit, positions);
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

const char* zlib_library() { return zlibVersion(); }

struct Inflation::State {
  explicit State(const File& file)
      : main(file, Inflater::kWrapped, size_t{1} << 18), scout(file, Inflater::kRaw, kWindow) {}

  void note_point() {
    auto& [points, windows] = restarts;
    if (!starts_member && content - points.back().content < kSpan) return;
    if (!points.empty() && points.back().content == content) {  // that span would be empty
      windows.resize(points.back().window);
      points.pop_back();
    }
    const int64_t bit = main.consumed() * 8 - (main.stream.data_type & 7);
    points.push_back({content, bit, static_cast<int64_t>(windows.size())});
    if (!starts_member) {
      Window window{};
      uInt length = 0;
      inflateGetDictionary(&main.stream, window.data(), &length);
      std::rotate(window.begin(), window.begin() + length, window.end());
      pack(window, referenced(scout, bit), windows);
    }
    starts_member = false;
  }

  // Zeros may pad a member.
  void next_member() {
    while (main.has_input() && *main.stream.next_in == 0) main.skip_byte();
    ended = !main.has_input();
    inflateReset(&main.stream);
    starts_member = true;
  }

  Inflater main, scout;
  Restarts restarts;
  int64_t content = 0;
  bool starts_member = true, ended = false;
  std::string failure;
};

Inflation::Inflation(const File& file) : state_(std::make_unique<State>(file)) {}

size_t Inflation::read(uint8_t* to, size_t capacity) {
  State& state = *state_;
  size_t done = 0;
  while (done < capacity && !state.ended) {
    const size_t count = state.main.step(to + done, capacity - done, Z_BLOCK);
    done += count;
    state.content += static_cast<int64_t>(count);
    constexpr int kBetweenBlocks = 128, kInLastBlock = 64;
    if (state.main.status == Z_STREAM_END) {
      state.next_member();
    } else if (state.main.status != Z_OK) {
      state.failure = state.main.complaint();
      state.ended = true;
    } else if ((state.main.stream.data_type & (kBetweenBlocks | kInLastBlock)) == kBetweenBlocks) {
      state.note_point();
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
  Inflater inflater(file, Inflater::kRaw, kWindow);
  Window window;
  unpack(windows + point[0].window, windows + point[1].window, window);
  inflater.restart(point->bit, window);
  while (skip > 0) {
    const size_t count = std::min<int64_t>(skip, kWindow);
    if (inflater.fill(window.data(), count) < count) throw BadSample(inflater.complaint());
    skip -= static_cast<int64_t>(count);
  }
  if (inflater.fill(to, length) < length) throw BadSample(inflater.complaint());
}

#else

namespace {

BadSample unavailable() {
  return BadSample(
      "it is compressed, and batchfeed was built without zlib; install zlib's headers and build "
      "batchfeed again, or decompress the file");
}

}  // namespace

struct Inflation::State {
  std::string failure;
};

const char* zlib_library() { return nullptr; }
Inflation::Inflation(const File&) { throw unavailable(); }
size_t Inflation::read(uint8_t*, size_t) { return 0; }
int64_t Inflation::consumed() const { return 0; }
Restarts Inflation::finish() { return {}; }

void inflate_span(const File&, const RestartPoint*, const uint8_t*, int64_t, uint8_t*, size_t) {
  throw unavailable();
}

#endif

Inflation::~Inflation() = default;

const std::string& Inflation::failure() const { return state_->failure; }

}  // namespace batchfeed
