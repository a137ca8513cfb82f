// Finds places where decoding can start, in wide lanes.
//
// The scan is cut into cells of equal length. Lanes begin at some of them with a guess, and note
// the state in which they enter each cell. One that finds its own state noted there has fallen into
// step with the lane before it in that cell, and is free; one that finds another overrules it. So
// each finished cell leads to the state noted for the next, and the first cell's state is true.
#include <algorithm>
#include <utility>

#include "jpeg/scan.h"

namespace batchfeed::jpeg {
namespace {

constexpr uint32_t kCellBits = 1024;
constexpr int kLeastGap = 4;  // cells; a lane needs about two to fall into step

}  // namespace

class Scan::WideWalk {
 public:
  WideWalk(Scan& scan, size_t wanted)
      : scan_(scan),
        lanes_(scan.wide_lanes_),
        cells_(scan.cells_),
        wanted_(wanted),
        mcu_slots_(kCoefficients * scan.frame_.blocks()),
        last_(static_cast<int>((scan.ends_[0] - 32) / kCellBits)) {}

  // Returns false if the data is damaged, or if lanes do not fall into step.
  bool run() {
    lanes_ = {};
    cells_.assign(last_ + 1, {});
    const int expected = static_cast<int>(last_ * uint64_t{wanted_} / scan_.mcus_);
    enter(0, 0, last_);
    spread(wanted_ == scan_.mcus_ ? last_ : expected - expected / 16);
    for (int round = 1; known_ < last_ && cells_[known_].mcu < wanted_; ++round) {
      if (round > 2 * horizon() + 200) return false;
      for (auto set = walk_round(scan_.wide_codes_, scan_.data_, lanes_) & busy_; set != 0;
           set &= set - 1) {
        attend(__builtin_ctz(set));
      }
      if (round % 4 != 0) continue;
      if (!confirm()) return false;
      if (~busy_ != 0) spread(horizon());
    }
    cells_.resize(known_ + 1);
    // The rest is left to the reading lanes.
    return wanted_ <= cells_[known_].mcu + kMaxCellBlocks / scan_.frame_.blocks();
  }

 private:
  // The cell in which the wanted MCUs are likely to end.
  int horizon() const {
    const uint64_t left = wanted_ - std::min<size_t>(cells_[known_].mcu, wanted_);
    const uint64_t cells = std::max(wanted_ * passed_cells_ / passed_mcus_,
                                    known_ + left * passed_cells_ / passed_mcus_);
    return wanted_ == scan_.mcus_ ? last_ : static_cast<int>(std::min<uint64_t>(cells + 1, last_));
  }

  // Starts free lanes in the middle of the longest stretches that no lane has entered.
  void spread(int horizon) {
    while (~busy_ != 0) {
      int best = 0;
      for (int i = 0; i < WideLanes::kCount; ++i)
        best = std::max(best, (std::min(until_[i], horizon) - at_[i]) * WideLanes::kCount + i);
      const int gap = best / WideLanes::kCount, slow = best % WideLanes::kCount;
      if (gap < kLeastGap) return;
      const int cell = at_[slow] + (gap + 1) / 2;
      cells_[cell].start.position = cell * kCellBits;
      enter(__builtin_ctz(~busy_), cell, std::exchange(until_[slow], cell));
    }
  }

  void enter(int lane, int cell, int until) {
    lanes_.position(lane) = cells_[cell].start.position;
    lanes_.limit(lane) = (cell + 1) * kCellBits;
    lanes_.slots[lane] = cells_[cell].start.slot;
    for (auto& sums : lanes_.sums) sums[lane] = 0;
    cells_[cell].lane = static_cast<int8_t>(lane);
    cells_[cell].is_bad = false;
    at_[lane] = cell;
    until_[lane] = until;
    busy_ |= 1U << lane;
  }

  // Returns the end of the stretch that was the lane's own.
  int release(int lane) {
    busy_ &= ~(1U << lane);
    lanes_.limit(lane) = 0;
    return std::exchange(until_[lane], 0);
  }

  void attend(int lane) {
    const uint32_t position = lanes_.position(lane);
    if (position < lanes_.limit(lane)) return step(lane);
    if ((busy_ >> lane & 1) == 0) return;  // it has just been overruled
    const int cell = at_[lane] + 1;
    const auto slot = static_cast<uint16_t>(lanes_.slots[lane] % mcu_slots_);
    Cell& next = cells_[cell];
    const bool agrees =
        next.lane != Cell::kNew && next.start.position == position && next.start.slot == slot;
    const auto& [luma, blue, red] = lanes_.sums;
    next.start = {position, {luma[lane], blue[lane], red[lane]}, slot};
    next.mcu = lanes_.slots[lane] / mcu_slots_;
    passed_mcus_ += next.mcu;
    ++passed_cells_;
    cells_[cell - 1].lane = Cell::kFinished;
    if (agrees || cell == last_) {
      release(lane);
    } else {
      enter(lane, cell, std::max(until_[lane], next.lane >= 0 ? release(next.lane) : 0));
    }
  }

  // Takes a lane past a symbol that the tables leave out, or past one bit that is no symbol.
  void step(int lane) {
    const unsigned slot = lanes_.slots[lane];
    const Symbol symbol = scan_.wide_step(lane);
    const int component = scan_.frame_.component_of(slot % mcu_slots_ / kCoefficients);
    if (slot % kCoefficients == 0) lanes_.sums[component][lane] += symbol.value;
    if (symbol.length > 0) return;
    cells_[at_[lane]].is_bad = true;
    ++lanes_.position(lane);
  }

  // Makes the counts of the cells that are true count from the scan's start.
  bool confirm() {
    for (; cells_[known_].lane == Cell::kFinished && cells_[known_].mcu < wanted_; ++known_) {
      const Cell& cell = cells_[known_];
      if (cell.is_bad) return false;
      Cell& next = cells_[known_ + 1];
      next.mcu += cell.mcu;
      for (int c = 0; c < kMaxComponents; ++c)
        next.start.predictions[c] += cell.start.predictions[c];
    }
    return true;
  }

  Scan& scan_;
  WideLanes& lanes_;
  std::vector<Cell>& cells_;
  const size_t wanted_;  // MCUs
  const unsigned mcu_slots_;
  const int last_;  // the cell that no lane enters
  int known_ = 0;   // the last cell whose start is confirmed
  uint64_t passed_cells_ = 1, passed_mcus_ = 1;
  WideLanes::Set busy_ = 0;
  std::array<int, WideLanes::kCount> at_{}, until_{};  // cells
};

bool Scan::find_cells(size_t end_mcu) {
  // In fewer bits, falling into step takes longer than a narrow walk, with its tables if it must
  // build them.
  const uint64_t least = (repeats_codes_ ? 192 : 48) * uint64_t{1024};
  static_assert(kMaxCellBlocks > (kCellBits + 32) / 2);
  if constexpr (kHasWideLanes) {
    const bool is_worth = uint64_t{ends_[0]} * end_mcu / mcus_ >= least;
    if (interval_ >= mcus_ && is_worth && WideWalk(*this, end_mcu).run()) return true;
  }
  cells_.clear();
  return false;
}

}  // namespace batchfeed::jpeg
