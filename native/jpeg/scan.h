// A frame's entropy-coded data: where decoding can start in it, and its coefficients.
#pragma once

#include <vector>

#include "base/image.h"
#include "jpeg/lanes.h"
#include "jpeg/wide.h"

namespace batchfeed::jpeg {

// All that it takes to start decoding in an MCU.
struct Start {
  uint32_t position = 0;                               // in bits
  std::array<uint16_t, kMaxComponents> predictions{};  // of the DC
  uint16_t slot = 0;  // coefficients of the MCU that lie before it; only wide lanes allow any
};

// Neighbouring MCUs of one row, with their quantised coefficients in zigzag order.
struct Run {
  int row, column, count;
  const int16_t* coefficients;  // readable up to a multiple of BlockRow::kGroup MCUs
};

// Methods throw BadSample for damage in the data that they need.
class Scan {
 public:
  // Returns false if the restart markers are out of sequence, which is left to libjpeg to judge.
  bool open(const Frame& frame);

  // Chooses the rectangle of MCUs that `next` decodes.
  void select(const Rect& mcus, const Bytes& entry_points);

  // The first row of it that `next` has not returned whole.
  int incomplete_row() const;

  // Another run, from one of the `rows_at_once` rows from that one on. It is valid until the next
  // call.
  Run next();
  int rows_at_once() const { return rows_at_once_; }  // one less than a power of two

  // A table of at most `budget` bytes: the spacing in MCUs (32 bits), then for each multiple of it
  // the position (32) and the predictions (16 each), all little-endian. Empty if no entry fits.
  std::vector<uint8_t> entry_points(size_t budget);

 private:
  // A run being decoded, from a start that may lie before it.
  struct Job {
    Run run;
    int lead_in;  // MCUs
    Start start;
    uint32_t limit;  // of its data, in bits
    size_t size;     // coefficients, with the lead-in's
    int16_t* blocks;
    Token* tokens;
    Scratch memory;
  };

  // A stretch of the scan, with a start at its first symbol.
  struct Cell {
    static constexpr int8_t kNew = -1, kFinished = -2;

    Start start;
    uint32_t mcu = 0;    // this and the predictions count from the cell before, until confirmed
    int8_t lane = kNew;  // that is in it
    bool is_bad = false;
  };
  static constexpr int kMaxCellBlocks = 600;

  // scan.cpp
  bool unstuff();
  void define_codes();
  const Code& code_at(unsigned state) const;
  [[noreturn]] void fail(bool bad_code) const;
  uint32_t interval_start(size_t interval) const;
  uint32_t interval_end(size_t interval) const;
  void build_reader();
  bool build_wide_codes();
  void plan(Job& job);
  void clear_blocks(Job& job, Scratch& memory) const;
  void begin(Job& job, ReadLane& lane);
  bool attend(ReadLane& lane) const;
  Run finished(const Job& job) const;
  Symbol wide_step(int lane);
  Run next_wide(int end_row);

  // walk.cpp
  class Walk;
  void find_starts(size_t first_mcu, size_t end_mcu);

  // wide_walk.cpp
  class WideWalk;
  bool find_cells(size_t end_mcu);

  WideCodes wide_codes_{};
  WideLanes wide_lanes_;

  Frame frame_;
  size_t mcus_ = 0, interval_ = 0;  // in the frame, and from one restart to the next
  Scratch memory_;
  const uint8_t* data_ = nullptr;  // without stuffed bytes and markers
  std::vector<uint32_t> ends_;     // of the restart intervals, in bits
  bool ends_with_marker_ = false;

  // Tables are kept while files have the same codes.
  bool repeats_codes_ = false;
  bool has_skipper_ = false, has_reader_ = false, has_wide_codes_ = false;
  std::vector<uint8_t> definitions_, new_definitions_;
  std::array<std::array<Code, 2>, kMaxComponents> own_codes_;
  std::array<const std::array<Code, 2>*, kMaxComponents> codes_{};
  Machine<Skip> skipper_;
  Machine<Read> reader_;

  // Decoding starts at restarts, and at entry points or else at what a walk has found.
  Bytes entries_;
  Start* starts_ = nullptr;
  std::vector<Cell> cells_;
  size_t cell_ = 0;  // of the latest job
  Scratch starts_memory_, log_memory_;

  Rect selected_;
  int row_ = 0, column_ = 0;  // of the first MCU that no job has
  int rows_at_once_ = 0;
  size_t run_mcus_ = 0;  // what a lane decodes at a time, if it can start anywhere
  std::array<Job, WideLanes::kCount> jobs_{};
  std::array<int, WideLanes::kCount> job_rows_{};  // INT_MAX for none

  std::array<ReadLane, ReadLane::kMost> lanes_;
  int busy_ = 0;  // the first of them

  bool is_wide_ = false;
  WideLanes::Set wide_busy_ = 0, stopped_ = 0;
  std::array<Token, WideLanes::kSteps> unwanted_{};
  Scratch blocks_memory_;
};

}  // namespace batchfeed::jpeg
