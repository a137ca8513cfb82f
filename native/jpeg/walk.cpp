// Finds where each MCU starts, in several lanes at once.
//
// Only the first lane knows where it is. The others begin at arbitrary bits and read nonsense at
// first, but Huffman codes fall into step by themselves. Once the first lane meets a block at which
// the second had the same position and state, all that the second found after it is true.
#include <algorithm>

#include "cpu/cpu.h"
#include "jpeg/scan.h"

namespace batchfeed::jpeg {
namespace {

constexpr int kLanes = SkipLane::kMost;

// In bits: the most and the least that a lane is given, and how far the true lane goes between
// looks at the next one's log.
constexpr int kMaxStretch = 1 << 17, kMinStretch = 1 << 12, kApproach = 1 << 9;
static_assert((kLanes + 1) * kMaxStretch <= 1 << Skip::kStepShift);

// A block takes two bits or more, and a lane passes its limit by a few symbols at most.
constexpr uint32_t kLogSize = kMaxStretch / 2 + 64;

// The state in which a block has just ended, and the MCU's first is about to start.
unsigned before_mcu(unsigned blocks) { return (blocks - 1) * kStatesPerBlock + kCoefficients; }

SkipLane lane_at(int position, int limit, unsigned state, uint32_t logged) {
  return {uint64_t{logged} << 32 | state << Skip::kStepShift | position,
          limit - SkipLane::kRoundBits};
}

}  // namespace

// A walk through one restart interval. Its positions count from `origin_`, which follows it.
class Scan::Walk {
 public:
  // Fills `starts` for the first `wanted` of the interval's `mcus`.
  Walk(Scan& scan, size_t interval, size_t mcus, size_t wanted, Start* starts)
      : scan_(scan),
        log_(reinterpret_cast<uint32_t*>(
            scan.log_memory_.reserve(sizeof *log_ * kLogSize * kLanes))),
        blocks_(scan.frame_.blocks()),
        all_(mcus * blocks_),
        wanted_(wanted * blocks_),
        starts_(starts),
        origin_(scan.interval_start(interval)),
        end_(static_cast<int>(scan.interval_end(interval) - origin_)),
        true_(lane_at(0, 0, before_mcu(blocks_), 0)) {}

  void run() {
    while (is_unfinished()) pass();
    // The start of another block shows that the last one is complete. If there is none, the state
    // does.
    const bool ended = true_.state() % kStatesPerBlock >= kCoefficients && true_.position() <= end_;
    if (found_ < wanted_ + (ended ? 0 : 1)) scan_.fail(bad_code_);
  }

 private:
  using Lanes = std::array<SkipLane, kLanes>;

  bool is_unfinished() const { return found_ <= wanted_ && true_.position() < end_ && !bad_code_; }
  const uint8_t* data() const { return scan_.data_ + origin_ / 8; }

  // Goes most of the way that is left, by the rest's average: going too far is wasted work.
  void pass() {
    const int start = true_.position() % 8;
    origin_ += true_.position() - start;
    end_ -= true_.position() - start;
    uint64_t distance =
        (end_ - start) * uint64_t{wanted_ + 1 - found_} / std::max<size_t>(all_ + 1 - found_, 1);
    if (wanted_ < all_ && distance > uint64_t{8} * kLanes * kMinStretch) distance -= distance / 8;
    const int count = static_cast<int>(std::clamp<uint64_t>(distance / kMinStretch, 1, kLanes));
    const int stretch =
        static_cast<int>(std::clamp<uint64_t>(distance / count + 1, kApproach, kMaxStretch));

    Lanes lanes;
    for (int i = 0; i < count; ++i) {
      const int position = start + i * stretch;
      lanes[i] = lane_at(position, std::min(position + stretch, end_),
                         i == 0 ? true_.state() : before_mcu(blocks_), i * kLogSize);
    }
    advance(lanes, count);
    adopt(lanes[0], 0);
    for (int i = 1; i < count; ++i) approach(lanes[i], i * kLogSize);
  }

  // Takes each lane to its limit. The first one is true, and stops at a bad code.
  void advance(Lanes& lanes, int count) {
    Lanes busy = lanes;
    while (count > 0) {
      const int i = skip_lanes(scan_.skipper_, data(), busy.data(), count, log_);
      if (!attend(busy[i])) continue;
      lanes[busy[i].logged() / kLogSize] = busy[i];
      busy[i] = busy[--count];
    }
  }

  // Takes a lane past what stopped it. Returns true if it is finished.
  bool attend(SkipLane& lane) {
    const int limit = lane.pause + SkipLane::kRoundBits;
    if (limit < end_ && lane.position() > lane.pause) return true;  // only the end must be exact
    while (lane.position() < limit) {
      const unsigned state = lane.state();
      const Code& code = scan_.code_at(scan_.skipper_.settled[state]);
      const Symbol symbol = code.read(bits_at(data(), lane.position()));
      if (symbol.length == 0 && lane.logged() < kLogSize) {
        bad_code_ = true;
        return true;
      }
      if (symbol.length == 0) {  // a guess that went wrong starts again
        lane = lane_at(lane.position() + 1, limit, before_mcu(blocks_),
                       lane.logged() / kLogSize * kLogSize);
        continue;
      }
      log_[lane.logged()] = static_cast<uint32_t>(lane.place);
      lane.place +=
          scan_.skipper_.advance[state] + symbol.length + (symbol.step << Skip::kStepShift);
      if (lane.position() <= lane.pause) return false;
    }
    return true;
  }

  // Takes the true lane on until it agrees with `lane`, whose log begins at `at`, or is past it.
  void approach(const SkipLane& lane, uint32_t at) {
    while (is_unfinished()) {
      Lanes lanes;
      lanes[0] =
          lane_at(true_.position(), std::min(true_.position() + kApproach, end_), true_.state(), 0);
      advance(lanes, 1);
      adopt(lanes[0], 0);
      if (true_.logged() == 0 || bad_code_) continue;
      const uint32_t last = log_[true_.logged() - 1];
      while (at < lane.logged() && SkipLane::position_of(log_[at]) < SkipLane::position_of(last))
        ++at;
      if (at == lane.logged()) return;
      if (log_[at] == last) return adopt(lane, at + 1);
    }
  }

  // Makes `lane` the true one, and takes its blocks from `first` on.
  void adopt(const SkipLane& lane, uint32_t first) {
    const size_t count = lane.logged() - first;
    if (found_ < wanted_) {
      cpu::with_fast_shifts<note_blocks>(this, log_ + first, std::min(count, wanted_ - found_));
    }
    found_ += count;
    true_ = lane;
  }

  // Adds up the blocks' DC values, and notes a start at each MCU.
  static void note_blocks(Walk* walk, const uint32_t* places, size_t count) {
    const Scan& scan = walk->scan_;
    const uint8_t* const data = walk->data();
    const uint32_t* const end = places + count;
    const auto difference = [&](unsigned block, uint32_t place) {
      const uint64_t bits = bits_at(data, SkipLane::position_of(place));
      const Read& move =
          scan.reader_.table[block * kStatesPerBlock][bits >> (64 - Read::kFirstBits)];
      if (__builtin_expect(move.length == 0, 0))
        return scan.code_at(block * kStatesPerBlock).read(bits).value;
      // The DC is the move's only symbol, or else leads it.
      const auto last = static_cast<int16_t>((bits >> (-move.length & 63)) + move.bias);
      return move.lead[0] + (last & -static_cast<int>(move.step == 1));
    };
    const unsigned blocks = walk->blocks_, luma = scan.frame_.luma_blocks(), origin = walk->origin_;
    Start* start = walk->starts_ + (walk->found_ + blocks - 1) / blocks;
    auto [y, cb, cr] = walk->predictions_;
    for (unsigned block = walk->found_ % blocks; places < end; block = 0) {
      if (block == 0) *start++ = {origin + SkipLane::position_of(*places), {y, cb, cr}};
      while (block < luma && places < end) y += difference(block++, *places++);
      if (blocks == 1) continue;
      if (block == luma && places < end) cb += difference(luma, *places++);
      if (places < end) cr += difference(luma + 1, *places++);
    }
    walk->predictions_ = {y, cb, cr};
  }

  Scan& scan_;
  uint32_t* log_;              // a lane's `place` at each block's start, in a part for each lane
  const unsigned blocks_;      // in an MCU
  const size_t all_, wanted_;  // blocks
  Start* starts_;

  uint32_t origin_;  // a whole number of bytes
  int end_;
  SkipLane true_;
  size_t found_ = 0;  // blocks that the true lane has started
  std::array<uint16_t, kMaxComponents> predictions_{};
  bool bad_code_ = false;
};

void Scan::find_starts(size_t first_mcu, size_t end_mcu) {
  if (end_mcu * frame_.blocks() * 2 > ends_.back()) fail(false);  // before taking memory for it
  if (!has_skipper_) skipper_.build(frame_, codes_.data());
  has_skipper_ = true;
  build_reader();  // for the DCs
  starts_ = reinterpret_cast<Start*>(starts_memory_.reserve(end_mcu * sizeof(Start)));
  for (size_t mcu = first_mcu / interval_ * interval_; mcu < end_mcu; mcu += interval_) {
    const size_t mcus = std::min(interval_, mcus_ - mcu);
    Walk(*this, mcu / interval_, mcus, std::min(mcus, end_mcu - mcu), starts_ + mcu).run();
  }
}

}  // namespace batchfeed::jpeg
