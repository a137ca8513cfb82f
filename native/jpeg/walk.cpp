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

// In bits: the most and the least that a lane is given, and how far the true lane goes between
// looks at the next one's log.
constexpr uint32_t kMaxStretch = 1 << 17, kMinStretch = 1 << 12, kApproach = 1 << 9;

// A block takes two bits or more, and a lane passes its limit by one symbol at most.
constexpr uint32_t kLogSize = kMaxStretch / 2 + 64;

}  // namespace

// A walk through one restart interval.
class Scan::Walk {
 public:
  // Fills `starts` for the first `wanted` of the interval's `mcus`.
  Walk(Scan& scan, size_t interval, size_t mcus, size_t wanted, Start* starts)
      : scan_(scan),
        log_(reinterpret_cast<uint32_t*>(
            scan.log_memory_.reserve(sizeof *log_ * kLogSize * kLanes))),
        blocks_(scan.frame_.blocks()),
        end_(scan.interval_end(interval)),
        all_(mcus * blocks_),
        wanted_(wanted * blocks_),
        starts_(starts) {
    true_.position = scan.interval_start(interval);
  }

  void run() {
    // The block after the last one shows that it is complete. If there is none, the state does.
    while (found_ <= wanted_ && true_.position < end_ && !bad_code_) pass();
    const unsigned state = scan_.skipper_.settled[true_.state];
    const bool complete = state % kStatesPerBlock == 0 && true_.position <= end_;
    if (found_ < wanted_ + (complete ? 0 : 1)) scan_.fail(bad_code_);
  }

 private:
  // Goes most of the way that is left, by the rest's average: going too far is wasted work.
  void pass() {
    const uint64_t left = end_ - true_.position;
    const uint64_t guess = left * (wanted_ + 1 - found_) / (all_ + 1 - found_);
    const uint64_t distance =
        wanted_ == all_ || guess < 8 * kLanes * kMinStretch ? guess : guess * 7 / 8;
    const int count = distance < kLanes * kMinStretch ? 1 : kLanes;
    const auto stretch =
        static_cast<uint32_t>(std::clamp<uint64_t>(distance / count + 1, kApproach, kMaxStretch));

    std::array<SkipLane, kLanes> lanes;
    for (uint32_t i = 0; i < static_cast<uint32_t>(count); ++i) {
      const uint32_t position = true_.position + i * stretch;
      lanes[i] = {position, std::min(position + stretch, end_), i == 0 ? true_.state : 0,
                  i * kLogSize};
    }
    advance(lanes, count);
    adopt(lanes[0], 0);
    for (int i = 1; i < count; ++i) approach(lanes[i], i * kLogSize);
  }

  // Takes each lane to its limit. The first one is true, and stops at a bad code.
  void advance(std::array<SkipLane, kLanes>& lanes, int count) {
    std::array<SkipLane, kLanes> busy = lanes;
    while (count > 0) {
      const int i = skip_lanes(scan_.skipper_, scan_.data_, busy.data(), count, log_);
      if (!attend(busy[i])) continue;
      lanes[busy[i].logged / kLogSize] = busy[i];
      busy[i] = busy[--count];
    }
  }

  // Takes a lane past what stopped it. Returns true if it is finished.
  bool attend(SkipLane& lane) {
    const bool last = lane.limit == end_;  // otherwise it does not matter where exactly it stops
    if (!last && lane.position + kRoundBits > lane.limit) return true;
    while (lane.position < lane.limit) {
      const unsigned state = scan_.skipper_.settled[lane.state];
      const Symbol symbol = scan_.code_at(state).read(bits_at(scan_.data_, lane.position));
      if (symbol.length == 0 && lane.logged < kLogSize) {
        bad_code_ = true;
        return true;
      }
      if (symbol.length == 0) {  // a guess that went wrong starts again
        lane = {lane.position + 1, lane.limit, 0, lane.logged / kLogSize * kLogSize};
        continue;
      }
      if (state % kStatesPerBlock == 0) log_[lane.logged++] = lane.position;
      lane.position += symbol.length;
      lane.state = state + symbol.step;
      if (lane.position + kRoundBits <= lane.limit) return false;
    }
    return true;
  }

  // Takes the true lane on until it agrees with `lane`, whose log begins at `first`, or is past it.
  void approach(const SkipLane& lane, uint32_t first) {
    for (uint32_t at = first; found_ <= wanted_ && true_.position < end_ && !bad_code_;) {
      std::array<SkipLane, kLanes> lanes;
      lanes[0] = {true_.position, std::min(true_.position + kApproach, end_), true_.state, 0};
      advance(lanes, 1);
      adopt(lanes[0], 0);
      if (true_.logged == 0 || bad_code_) continue;
      const uint32_t position = log_[true_.logged - 1];
      while (at < lane.logged && log_[at] < position) ++at;
      if (at == lane.logged) return;
      if (log_[at] == position && (at - first) % blocks_ == (found_ - 1) % blocks_) {
        return adopt(lane, at + 1);
      }
    }
  }

  // Makes `lane` the true one, and takes its blocks from `first` on.
  void adopt(const SkipLane& lane, uint32_t first) {
    const size_t count = lane.logged - first;
    if (found_ < wanted_) {
      cpu::with_fast_shifts<note_blocks>(this, log_ + first, std::min(count, wanted_ - found_));
    }
    found_ += count;
    true_ = lane;
  }

  // Adds up the blocks' DC values, and notes a start at each MCU.
  static void note_blocks(Walk* walk, const uint32_t* positions, size_t count) {
    const Scan& scan = walk->scan_;
    const unsigned states = walk->blocks_ * kStatesPerBlock;
    unsigned state = walk->found_ % walk->blocks_ * kStatesPerBlock;
    Start* start = walk->starts_ + (walk->found_ + walk->blocks_ - 1) / walk->blocks_;
    const unsigned blue = scan.frame_.luma_blocks() * kStatesPerBlock;
    auto [y, cb, cr] = walk->predictions_;
    for (const uint32_t* end = positions + count; positions < end; ++positions) {
      if (state == 0) *start++ = {*positions, {y, cb, cr}};
      const uint64_t bits = bits_at(scan.data_, *positions);
      const Read& move = scan.reader_.table[state][bits >> (64 - Read::kFirstBits)];
      // The DC is the move's only symbol, or else leads it.
      auto value = static_cast<int>((bits >> (-move.length & 63)) + move.bias);
      value = move.lead[0] + (value & -static_cast<int>(move.step == 1));
      if (move.length == 0) value = scan.code_at(state).read(bits).value;
      if (state < blue) {
        y += value;
      } else if (state == blue) {
        cb += value;
      } else {
        cr += value;
      }
      state += kStatesPerBlock;
      if (state == states) state = 0;
    }
    walk->predictions_ = {y, cb, cr};
  }

  Scan& scan_;
  uint32_t* log_;          // of blocks' positions, with a part for each lane
  const unsigned blocks_;  // in an MCU
  const uint32_t end_;
  const size_t all_, wanted_;  // blocks
  Start* starts_;

  SkipLane true_;
  size_t found_ = 0;  // blocks that the true lane has started
  std::array<uint16_t, kMaxComponents> predictions_{};
  bool bad_code_ = false;
};

void Scan::find_starts(size_t first_mcu, size_t end_mcu) {
  if (end_mcu * frame_.blocks() * 2 > ends_.back()) fail(false);  // before taking memory for it
  if (!has_skipper_) skipper_.build(frame_, codes_.data());
  has_skipper_ = true;
  starts_ = reinterpret_cast<Start*>(starts_memory_.reserve(end_mcu * sizeof(Start)));
  for (size_t mcu = first_mcu / interval_ * interval_; mcu < end_mcu; mcu += interval_) {
    const size_t mcus = std::min(interval_, mcus_ - mcu);
    Walk(*this, mcu / interval_, mcus, std::min(mcus, end_mcu - mcu), starts_ + mcu).run();
  }
}

}  // namespace batchfeed::jpeg
