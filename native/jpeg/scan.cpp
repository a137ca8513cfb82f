#include "jpeg/scan.h"

#include <algorithm>
#include <climits>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "cpu/cpu.h"
#include "kernels/kernels.h"

namespace batchfeed::jpeg {
namespace {

constexpr size_t kPadding = 16;     // a symbol that starts within the data can be loaded
constexpr int kRunBlocks = 192;     // of 128 bytes; what a lane decodes at a time
constexpr size_t kMaxLeadIn = 512;  // MCUs; starts that are further apart are not worth having

// Wide lanes need many runs to pay, and short ones keep them all busy nearly to the end.
constexpr int kWideRuns = 80, kLeastWideRuns = 16;

size_t entry_size(const Frame& frame) { return 4 + 2 * static_cast<size_t>(frame.component_count); }

size_t whole_groups(size_t mcus) {
  return (mcus + BlockRow::kGroup - 1) / BlockRow::kGroup * BlockRow::kGroup;
}

// Memory that starts with a cache line.
uint8_t* aligned(Scratch& scratch, size_t size) {
  uint8_t* memory = scratch.reserve(size + 63);
  return memory + (-reinterpret_cast<uintptr_t>(memory) & 63);
}

int16_t* coefficient_at(uintptr_t cursor, unsigned state) {
  return reinterpret_cast<int16_t*>(cursor + 2 * uintptr_t{state});  // NOLINT(*-int-to-ptr)
}

}  // namespace

bool Scan::open(const Frame& frame) {
  frame_ = frame;
  mcus_ = static_cast<size_t>(frame.mcu_rows()) * frame.mcu_columns();
  interval_ = frame.restart_interval > 0 ? frame.restart_interval : mcus_;
  define_codes();
  return unstuff();
}

bool Scan::unstuff() {
  uint8_t* const start = memory_.reserve(frame_.scan_size + kPadding);
  uint8_t* to = start;
  const auto end_interval = [&] { ends_.push_back(static_cast<uint32_t>(8 * (to - start))); };
  ends_.clear();
  ends_with_marker_ = false;
  const uint8_t *from = frame_.scan, *const end = from + frame_.scan_size;
  while (from < end && !ends_with_marker_) {
    kernels().unstuff(from, end, to);
    while (from < end && *from != 0xFF) *to++ = *from++;
    while (from < end && *from == 0xFF) ++from;
    if (from == end) break;
    const uint8_t marker = *from++;
    if (marker == 0) {
      *to++ = 0xFF;
    } else if (frame_.restart_interval > 0 && (marker & 0xF8) == 0xD0) {
      if ((marker & 7) != ends_.size() % 8) return false;
      end_interval();
    } else {
      ends_with_marker_ = true;
    }
  }
  end_interval();
  std::memset(to, 0, kPadding);
  data_ = start;
  return true;
}

void Scan::define_codes() {
  const auto& components = frame_.components;
  new_definitions_.assign(1, static_cast<uint8_t>(frame_.blocks()));
  for (int c = 0; c < frame_.component_count; ++c) {
    for (const uint8_t* code : {components[c].dc_code, components[c].ac_code}) {
      new_definitions_.insert(new_definitions_.end(), code,
                              code + std::accumulate(code, code + 16, 16));
    }
  }
  repeats_codes_ = new_definitions_ == definitions_;
  if (repeats_codes_) return;
  definitions_.clear();
  for (int c = 0; c < frame_.component_count; ++c) {
    if (c > 0 && components[c].dc_code == components[c - 1].dc_code &&
        components[c].ac_code == components[c - 1].ac_code) {
      codes_[c] = codes_[c - 1];
      continue;
    }
    own_codes_[c][0].define(components[c].dc_code, false);
    own_codes_[c][1].define(components[c].ac_code, true);
    codes_[c] = &own_codes_[c];
  }
  definitions_.swap(new_definitions_);
  has_skipper_ = has_reader_ = has_wide_codes_ = false;
}

void Scan::build_reader() {
  if (!std::exchange(has_reader_, true)) reader_.build(frame_, codes_.data());
}

// Returns false if wide lanes cannot be used.
bool Scan::build_wide_codes() {
  if (!cpu::features().avx512 || (frame_.component_count > 1 && codes_[1] != codes_[2]))
    return false;
  if (!std::exchange(has_wide_codes_, true)) wide_codes_.build(frame_, codes_.data());
  return true;
}

const Code& Scan::code_at(unsigned state) const {
  const int component = frame_.component_of(static_cast<int>(state / kStatesPerBlock));
  return (*codes_[component])[state % kStatesPerBlock == 0 ? 0 : 1];
}

void Scan::fail(bool bad_code) const {
  if (!ends_with_marker_) throw BadSample("the JPEG is truncated");
  throw BadSample(std::string("the JPEG is damaged: ") +
                  (bad_code ? "it has a bad Huffman code" : "its data ends early"));
}

uint32_t Scan::interval_start(size_t interval) const {
  return interval == 0 ? 0 : interval_end(interval - 1);
}

uint32_t Scan::interval_end(size_t interval) const {
  if (interval >= ends_.size()) fail(false);
  return ends_[interval];
}

void Scan::select(const Rect& mcus, const Bytes& entry_points) {
  selected_ = mcus;
  row_ = mcus.top;
  column_ = mcus.left;
  const size_t columns = frame_.mcu_columns(), blocks = frame_.blocks();
  const size_t spacing = entry_points.size > 4 ? little_endian32(entry_points.data) : 0;
  const bool whole_table = spacing > 0 && spacing <= kMaxLeadIn &&
                           entry_points.size == 4 + (mcus_ - 1) / spacing * entry_size(frame_);
  entries_ = whole_table ? entry_points : Bytes{};
  starts_ = nullptr;
  cells_.clear();
  cell_ = 0;
  const bool walks = !whole_table && interval_ > std::min(columns, kMaxLeadIn);
  const size_t end_mcu = (mcus.top + mcus.height - 1) * columns + mcus.left + mcus.width;

  run_mcus_ = whole_groups(kRunBlocks / blocks);
  const size_t area = static_cast<size_t>(mcus.height) * mcus.width;
  const size_t short_run = std::min(whole_groups(area / kWideRuns + 1), run_mcus_);
  const size_t longest = walks ? 0 : whole_table ? short_run + 3 * spacing + 3 : interval_;
  const size_t step = walks ? short_run : whole_table ? std::max(short_run, spacing) : interval_;
  const int across = static_cast<int>((mcus.width + step - 1) / step);
  is_wide_ = longest * blocks <= WideLanes::kMaxBlocks && build_wide_codes() &&
             ((walks && find_cells(end_mcu)) || across * mcus.height >= kLeastWideRuns);
  if (walks && cells_.empty()) find_starts(mcus.top * columns + mcus.left, end_mcu);

  job_rows_.fill(INT_MAX);
  busy_ = 0;
  rows_at_once_ = 7;
  // Without lead-ins to pay for, runs are short enough for all lanes' to stay in the cache.
  if (starts_) run_mcus_ = whole_groups(kRunBlocks / 2 / blocks);
  if (!is_wide_) return build_reader();
  run_mcus_ = short_run;
  while (rows_at_once_ < 31 && rows_at_once_ * across < 2 * WideLanes::kCount)
    rows_at_once_ += rows_at_once_ + 1;
  wide_lanes_ = {};
  wide_lanes_.tokens.fill(unwanted_.data());
  wide_busy_ = stopped_ = 0;
}

// Gives a job the next MCUs.
void Scan::plan(Job& job) {
  const int end_column = selected_.left + selected_.width;
  const size_t mcu = static_cast<size_t>(row_) * frame_.mcu_columns() + column_;
  const size_t interval = mcu / interval_;
  size_t first = interval * interval_;
  const size_t until_restart = first + interval_ - mcu;
  job.start = {interval_start(interval)};
  job.limit = interval_end(interval);
  // Every run pays for its lead-in, so rows are cut into short ones only if that is short.
  size_t count = std::min<size_t>(end_column - column_, until_restart);
  if (starts_) {
    first = mcu;
    job.start = starts_[mcu];
    count = std::min(count, run_mcus_);
  } else if (!cells_.empty()) {
    const auto is_before = [&](const Cell& cell) {
      return cell.mcu + (cell.start.slot > 0) <= mcu;
    };
    while (cell_ + 1 < cells_.size() && is_before(cells_[cell_ + 1])) ++cell_;
    first = cells_[cell_].mcu;
    job.start = cells_[cell_].start;
    count = std::min(count, run_mcus_);
  } else if (entries_.size > 0) {
    const size_t spacing = little_endian32(entries_.data), entry = mcu / spacing;
    if (entry * spacing > first) {
      const uint8_t* fields = entries_.data + 4 + (entry - 1) * entry_size(frame_);
      first = entry * spacing;
      job.start.position = std::min(little_endian32(fields), job.limit);
      for (int c = 0; c < frame_.component_count; ++c) {
        job.start.predictions[c] = static_cast<uint16_t>(little_endian16(fields + 4 + 2 * c));
      }
    }
    count =
        std::min(count, whole_groups((mcu + run_mcus_ + spacing - 1) / spacing * spacing - mcu));
  }
  job.lead_in = static_cast<int>(mcu - first);
  job.size = (job.lead_in + count) * kCoefficients * frame_.blocks();
  job.run = {row_, column_, static_cast<int>(count), nullptr};
  job_rows_[&job - jobs_.data()] = row_;
  column_ += job.run.count;
  if (column_ < end_column) return;
  column_ = selected_.left;
  ++row_;
}

void Scan::clear_blocks(Job& job, Scratch& memory) const {
  const size_t spare = size_t{kCoefficients} *
                       std::max(ReadLane::kSpareBlocks, (BlockRow::kGroup - 1) * frame_.blocks());
  job.blocks = reinterpret_cast<int16_t*>(aligned(memory, 2 * (job.size + spare)));
  std::fill_n(job.blocks, job.size + spare, 0);
}

void Scan::begin(Job& job, ReadLane& lane) {
  plan(job);
  clear_blocks(job, job.memory);
  lane.position = job.start.position;
  lane.pause = int64_t{job.limit} - ReadLane::kRoundBits;
  lane.state = 0;
  lane.cursor = reinterpret_cast<uintptr_t>(job.blocks);
  lane.end = reinterpret_cast<uintptr_t>(job.blocks + job.size);
}

// Takes a lane past what stopped it. Returns true if it has reached its end.
bool Scan::attend(ReadLane& lane) const {
  for (bool moved = false;; moved = true) {
    const unsigned place = lane.state % kStatesPerBlock;
    if (place > kCoefficients && place <= kEndOfBlock) {
      // libjpeg gives a value beyond the block to its last coefficient.
      int16_t* beyond = coefficient_at(lane.cursor, lane.state - 1);
      *(beyond - (place - kCoefficients)) = std::exchange(*beyond, 0);
    }
    lane.cursor += reader_.advance[lane.state];
    lane.state = reader_.settled[lane.state];
    int16_t* next = coefficient_at(lane.cursor, lane.state);
    if (reinterpret_cast<uintptr_t>(next) >= lane.end) return true;
    if (moved && lane.position <= lane.pause) return false;
    const Symbol symbol = code_at(lane.state).read(bits_at(data_, lane.position));
    lane.position += symbol.length;
    if (symbol.length == 0 || lane.position > lane.pause + ReadLane::kRoundBits)
      fail(symbol.length == 0);
    next[symbol.step - 1] = static_cast<int16_t>(symbol.value);
    lane.state += symbol.step;
  }
}

// Each DC has been stored as its difference from the one before.
Run Scan::finished(const Job& job) const {
  auto [luma, blue, red] = job.start.predictions;
  const int luma_blocks = frame_.luma_blocks();
  const bool colour = frame_.component_count > 1;
  int16_t* block = job.blocks;
  const auto add = [&](uint16_t& prediction) {
    *block = static_cast<int16_t>(prediction += *block);
    block += kCoefficients;
  };
  for (int mcu = job.lead_in + job.run.count; mcu > 0; --mcu) {
    for (int i = 0; i < luma_blocks; ++i) add(luma);
    if (!colour) continue;
    add(blue);
    add(red);
  }
  Run run = job.run;
  run.coefficients = job.blocks + ptrdiff_t{job.lead_in} * frame_.blocks() * kCoefficients;
  return run;
}

int Scan::incomplete_row() const {
  int row = row_;
  for (const int own : job_rows_) row = std::min(row, own);
  return row;
}

Run Scan::next() {
  const int end_row = std::min(selected_.top + selected_.height, incomplete_row() + rows_at_once_);
  if constexpr (kHasWideLanes) {
    if (is_wide_) return next_wide(end_row);
  }
  for (; busy_ < ReadLane::kMost && row_ < end_row; ++busy_) begin(jobs_[busy_], lanes_[busy_]);
  require(busy_ > 0, "all of the selection has been decoded");
  int i = 0;
  do {
    i = read_lanes(reader_, data_, lanes_.data(), busy_);
  } while (!attend(lanes_[i]));
  --busy_;
  std::swap(jobs_[i], jobs_[busy_]);
  lanes_[i] = lanes_[busy_];
  job_rows_[i] = job_rows_[busy_];
  job_rows_[busy_] = INT_MAX;
  return finished(jobs_[busy_]);
}

// Takes a wide lane past one symbol, if it is at one.
Symbol Scan::wide_step(int lane) {
  const unsigned slot = wide_lanes_.slots[lane], place = slot % kCoefficients;
  const Code& code = code_at(slot / kCoefficients % frame_.blocks() * kStatesPerBlock + place);
  const Symbol symbol = code.read(bits_at(data_, wide_lanes_.position(lane)));
  wide_lanes_.position(lane) += symbol.length;
  wide_lanes_.slots[lane] += std::min<unsigned>(symbol.step, kCoefficients - place);
  return symbol;
}

inline Run Scan::next_wide(int end_row) {
  WideLanes& lanes = wide_lanes_;
  while (~wide_busy_ != 0 && row_ < end_row) {
    const int lane = __builtin_ctz(~wide_busy_);
    Job& job = jobs_[lane];
    plan(job);
    // Growing a little at a time would leave holes all over the heap.
    const size_t room =
        std::max(job.size, size_t{2} * kRunBlocks * kCoefficients) + WideLanes::kSteps;
    job.tokens = reinterpret_cast<Token*>(job.memory.reserve(room * sizeof(Token)));
    lanes.tokens[lane] = job.tokens;
    lanes.position(lane) = job.start.position;
    lanes.limit(lane) = job.limit;
    lanes.slots[lane] = job.start.slot;
    lanes.ends[lane] = static_cast<uint16_t>(job.size);
    wide_busy_ |= 1U << lane;
  }
  require(wide_busy_ != 0, "all of the selection has been decoded");
  for (;;) {
    while (stopped_ == 0) stopped_ = read_round(wide_codes_, data_, lanes) & wide_busy_;
    const int lane = __builtin_ctz(stopped_);
    stopped_ &= stopped_ - 1;
    Job& job = jobs_[lane];
    if (lanes.slots[lane] < job.size) {
      const Symbol symbol = wide_step(lane);
      if (symbol.length == 0 || lanes.position(lane) > job.limit) fail(symbol.length == 0);
      *lanes.tokens[lane]++ = {static_cast<uint16_t>(lanes.slots[lane] - 1),
                               static_cast<int16_t>(symbol.value)};
      continue;
    }
    wide_busy_ &= ~(1U << lane);
    job_rows_[lane] = INT_MAX;
    clear_blocks(job, blocks_memory_);
    int16_t* const blocks = job.blocks;
    const Token* const end = lanes.tokens[lane];
#pragma GCC unroll 8
    for (const Token* token = job.tokens; token < end; ++token) blocks[token->slot] = token->value;
    return finished(job);
  }
}

std::vector<uint8_t> Scan::entry_points(size_t budget) {
  find_starts(0, mcus_);
  const size_t spacing = std::max<size_t>(mcus_ / (budget / entry_size(frame_) + 1) + 1, 2);
  std::vector<uint8_t> table;
  const auto append = [&](size_t value, int bytes) {
    for (int i = 0; i < bytes; ++i) table.push_back(static_cast<uint8_t>(value >> (8 * i)));
  };
  for (size_t mcu = spacing; mcu < mcus_; mcu += spacing) {
    if (table.empty()) append(spacing, 4);
    append(starts_[mcu].position, 4);
    for (int c = 0; c < frame_.component_count; ++c) append(starts_[mcu].predictions[c], 2);
  }
  return table;
}

}  // namespace batchfeed::jpeg
