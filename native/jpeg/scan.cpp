#include "jpeg/scan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "kernels/kernels.h"

namespace batchfeed::jpeg {
namespace {

constexpr size_t kPadding = 16;     // a symbol that starts within the data can be loaded
constexpr int kRunBlocks = 192;     // of 128 bytes; what a lane decodes at a time
constexpr size_t kMaxLeadIn = 512;  // MCUs; starts that are further apart are not worth having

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
  if (new_definitions_ == definitions_) return;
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
  reader_.build(frame_, codes_.data());
  has_skipper_ = false;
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
  busy_ = 0;
  const size_t columns = frame_.mcu_columns();
  const size_t spacing = entry_points.size > 4 ? little_endian32(entry_points.data) : 0;
  const bool whole_table = spacing > 0 && spacing <= kMaxLeadIn &&
                           entry_points.size == 4 + (mcus_ - 1) / spacing * entry_size(frame_);
  entries_ = whole_table ? entry_points : Bytes{};
  starts_ = nullptr;
  if (whole_table || interval_ <= std::min(columns, kMaxLeadIn)) return;
  find_starts(mcus.top * columns + mcus.left,
              (mcus.top + mcus.height - 1) * columns + mcus.left + mcus.width);
}

void Scan::begin(Job& job, ReadLane& lane) {
  const int end_column = selected_.left + selected_.width;
  const size_t mcu = static_cast<size_t>(row_) * frame_.mcu_columns() + column_;
  const size_t interval = mcu / interval_;
  size_t first = interval * interval_;
  const size_t until_restart = first + interval_ - mcu;
  job.start = {interval_start(interval), {}};
  const uint32_t limit = interval_end(interval);
  lane.pause = int64_t{limit} - ReadLane::kRoundBits;
  // Every run pays for its lead-in, so rows are cut into short ones only if there is none.
  size_t count = std::min<size_t>(end_column - column_, until_restart);
  if (starts_) {
    first = mcu;
    job.start = starts_[mcu];
    count = std::min(count, whole_groups(kRunBlocks / frame_.blocks()));
  } else if (entries_.size > 0) {
    const size_t spacing = little_endian32(entries_.data), entry = mcu / spacing;
    if (entry * spacing > first) {
      const uint8_t* fields = entries_.data + 4 + (entry - 1) * entry_size(frame_);
      first = entry * spacing;
      job.start.position = std::min(little_endian32(fields), limit);
      for (int c = 0; c < frame_.component_count; ++c) {
        job.start.predictions[c] = static_cast<uint16_t>(little_endian16(fields + 4 + 2 * c));
      }
    }
    const size_t entries = (kRunBlocks / frame_.blocks() + spacing - 1) / spacing;
    count = std::min(count, whole_groups((entry + 1 + entries) * spacing - mcu));
  }
  job.lead_in = static_cast<int>(mcu - first);

  const size_t mcu_size = size_t{kCoefficients} * frame_.blocks();
  const size_t wanted = (job.lead_in + count) * mcu_size;
  const size_t spare =
      std::max(size_t{ReadLane::kSpareBlocks} * kCoefficients, (BlockRow::kGroup - 1) * mcu_size);
  job.blocks = reinterpret_cast<int16_t*>(aligned(job.memory, 2 * (wanted + spare)));
  std::fill_n(job.blocks, wanted + spare, 0);
  job.run = {row_, column_, static_cast<int>(count), job.blocks + job.lead_in * mcu_size};
  lane.position = job.start.position;
  lane.state = 0;
  lane.cursor = reinterpret_cast<uintptr_t>(job.blocks);
  lane.end = reinterpret_cast<uintptr_t>(job.blocks + wanted);
  column_ += job.run.count;
  if (column_ < end_column) return;
  column_ = selected_.left;
  ++row_;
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
void Scan::add_predictions(const Job& job) const {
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
}

int Scan::incomplete_row() const {
  int row = row_;
  for (int i = 0; i < busy_; ++i) row = std::min(row, jobs_[i].run.row);
  return row;
}

Run Scan::next() {
  const int end_row = std::min(selected_.top + selected_.height, incomplete_row() + kRowsAtOnce);
  for (; busy_ < ReadLane::kMost && row_ < end_row; ++busy_) begin(jobs_[busy_], lanes_[busy_]);
  require(busy_ > 0, "all of the selection has been decoded");
  int i = 0;
  do {
    i = read_lanes(reader_, data_, lanes_.data(), busy_);
  } while (!attend(lanes_[i]));
  --busy_;
  std::swap(jobs_[i], jobs_[busy_]);
  lanes_[i] = lanes_[busy_];
  add_predictions(jobs_[busy_]);
  return jobs_[busy_].run;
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
