#include "webp/parser.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "cpu/cpu.h"
#include "webp/tables.h"

namespace batchfeed::webp {
namespace {

[[noreturn]] void ran_out() {
  throw BadSample("the WebP is truncated or damaged: its data ends before its pixels");
}

uint32_t little_endian24(const uint8_t* p) { return little_endian16(p) | p[2] << 16; }

BoolReader partition_at(const uint8_t* data, size_t size) {
  // That would be a value outside the coder's range.
  if (size > 0 && data[0] == 0xFF) throw BadSample("the WebP is damaged: a partition starts wrong");
  return {data, size};
}

Smoothing smoothing_of(int level, int sharpness, bool simple) {
  level = std::min(level, 63);
  if (level <= 0) return {};
  int beside = level;
  if (sharpness > 0) beside = std::clamp(level >> (sharpness > 4 ? 2 : 1), 1, 9 - sharpness);
  return {static_cast<int16_t>(2 * level + beside), static_cast<int16_t>(beside),
          static_cast<int16_t>((level >= 15) + (level >= 40)), simple};
}

BATCHFEED_INLINE Prediction read_small_prediction(BoolReader& bits, Prediction above,
                                                  Prediction left) {
  const uint8_t* fork =
      kPredictionChances + 9 * (10 * static_cast<int>(above) + static_cast<int>(left));
  bits.fill();
  if (!bits.read(fork[0])) return Prediction::mean;
  if (!bits.read(fork[1])) return Prediction::gradient;
  if (!bits.read(fork[2])) return Prediction::vertical;
  if (!bits.read(fork[3])) {
    if (!bits.read(fork[4])) return Prediction::horizontal;
    return bits.read(fork[5]) ? Prediction::vertical_right : Prediction::down_right;
  }
  if (!bits.read(fork[6])) return Prediction::down_left;
  if (!bits.read(fork[7])) return Prediction::vertical_left;
  return bits.read(fork[8]) ? Prediction::horizontal_up : Prediction::horizontal_down;
}

}  // namespace

Parser::Parser(const Bytes& frame, int columns) : above_(columns) {
  constexpr size_t kHead = 10;
  const size_t first_size = little_endian24(frame.data) >> 5;
  if (first_size > frame.size - kHead) ran_out();
  BoolReader& bits = modes_ = partition_at(frame.data + kHead, first_size);
  bits.number(2);  // there is only one colour space, and clamping never harms

  int indices[4] = {}, levels[4] = {};  // each segment's quantiser and filter
  const bool segmented = bits.read();
  bool relative = !segmented;
  has_segment_map_ = segmented && bits.read();
  if (segmented && bits.read()) {
    relative = !bits.read();
    for (int& index : indices) index = bits.optional_signed(7);
    for (int& level : levels) level = bits.optional_signed(6);
  }
  for (uint8_t& chance : segment_chances_) {
    chance = has_segment_map_ && bits.read() ? bits.number(8) : 255;
  }

  const bool simple = bits.read();
  const int level = bits.number(6), sharpness = bits.number(3);
  int changes[8] = {};  // by reference frame and by prediction; key frames use the first of each
  if (const bool adjusted = bits.read(); adjusted && bits.read()) {
    for (int& change : changes) change = bits.optional_signed(6);
  }
  for (int i = 0; i < 4 && level > 0; ++i) {
    const int own = levels[i] + (relative ? level : 0) + changes[0];
    segments_[i].smoothing[0] = smoothing_of(own, sharpness, simple);
    segments_[i].smoothing[1] = smoothing_of(own + changes[4], sharpness, simple);
  }

  open_partitions(frame.data + kHead + first_size, frame.size - kHead - first_size);
  read_quantisers(indices, relative);
  bits.read();  // whether later frames keep the chances
  tokens_.build(bits);
  has_skips_ = bits.read();
  if (has_skips_) skip_chance_ = bits.number(8);
}

// The sizes of all but the last come first.
void Parser::open_partitions(const uint8_t* data, size_t size) {
  const size_t count = size_t{1} << modes_.number(2);
  for (size_t i = 0, at = 3 * (count - 1); i < count; ++i) {
    if (at >= size) ran_out();
    const size_t length = i + 1 < count ? little_endian24(data + 3 * i) : size - at;
    partitions_.push_back(partition_at(data + at, length));
    at += length;
  }
}

void Parser::read_quantisers(const int* indices, bool relative) {
  const int base = modes_.number(7);
  int changes[5];
  for (int& change : changes) change = modes_.optional_signed(4);
  for (int i = 0; i < 4; ++i) {
    const int index = indices[i] + (relative ? base : 0);
    const auto dc = [&](int change) -> int { return kDcSteps[std::clamp(index + change, 0, 127)]; };
    const auto ac = [&](int change) -> int { return kAcSteps[std::clamp(index + change, 0, 127)]; };
    Steps& steps = segments_[i].steps;
    steps.luma = {dc(changes[0]), ac(0)};
    steps.means = {2 * dc(changes[1]), std::max(ac(changes[2]) * 155 / 100, 8)};
    steps.chroma = {std::min(dc(changes[3]), 132), ac(changes[4])};
  }
}

// Returns whether the macroblock has tokens. Here and below the reader is copied, so that it can
// live in registers.
bool Parser::read_modes(Parser* self, Side* above, Macroblock* block) {
  using P = Prediction;
  BoolReader bits = self->modes_;
  bits.fill();
  const Segment* segment = self->segments_;
  if (self->has_segment_map_) {
    const int upper = bits.read(self->segment_chances_[0]);
    segment += 2 * upper + bits.read(self->segment_chances_[1 + upper]);
  }
  const bool skipped = self->has_skips_ && bits.read(self->skip_chance_);
  block->split = !bits.read(145);
  block->steps = &segment->steps;
  block->smoothing = segment->smoothing[block->split];

  P *uppers = above->predictions, *lefts = self->left_.predictions;
  if (block->split) {
    for (int i = 0; i < 16; ++i) {
      P &upper = uppers[i % 4], &left = lefts[i / 4];
      block->luma[i] = upper = left = read_small_prediction(bits, upper, left);
    }
  } else {
    block->luma[0] = bits.read(156) ? (bits.read(128) ? P::gradient : P::horizontal)
                                    : (bits.read(163) ? P::vertical : P::mean);
    for (P* side : {uppers, lefts}) std::fill_n(side, 4, block->luma[0]);
  }
  block->chroma = !bits.read(142)   ? P::mean
                  : !bits.read(114) ? P::vertical
                  : !bits.read(183) ? P::horizontal
                                    : P::gradient;
  self->modes_ = bits;
  return !skipped;
}

void Parser::read_tokens(Parser* self, BoolReader* partition, Side* above, Macroblock* block) {
  BoolReader bits = *partition;
  uint32_t with_tokens = 0;
  // A square of blocks from `number` on, whose neighbours are in the sides from `place` on.
  const auto read = [&](TokenGraph::Kind kind, int number, int side,
                        int place) __attribute__((always_inline)) {
    for (int y = 0; y < side; ++y) {
      uint8_t left = self->left_.had_tokens[place + y];
      for (int x = 0; x < side; ++x, ++number) {
        uint8_t& upper = above->had_tokens[place + x];
        upper = left = self->tokens_.read(bits, kind, upper + left, block->coefficients[number]);
        with_tokens |= left << number;
      }
      self->left_.had_tokens[place + y] = left;
    }
  };
  if (!block->split) read(TokenGraph::kMeans, Macroblock::kMeans, 1, 8);
  read(block->split ? TokenGraph::kLuma : TokenGraph::kLumaWithoutMean, 0, 4, 0);
  for (int i = 0; i < 2; ++i) read(TokenGraph::kChroma, Macroblock::kChroma + 4 * i, 2, 4 + 2 * i);
  block->with_tokens = with_tokens;
  *partition = bits;
}

void Parser::read(int row, int column, Macroblock& block) {
  if (column == 0) left_ = {};
  block.with_tokens = 0;
  std::memset(block.coefficients, 0, sizeof block.coefficients);
  BoolReader& partition = partitions_[row & (partitions_.size() - 1)];
  if (cpu::with_fast_shifts<read_modes>(this, &above_[column], &block)) {
    cpu::with_fast_shifts<read_tokens>(this, &partition, &above_[column], &block);
  } else {
    for (Side* side : {&above_[column], &left_})
      std::fill_n(side->had_tokens, block.split ? 8 : 9, 0);
  }
  if (modes_.overran() || partition.overran()) ran_out();
}

}  // namespace batchfeed::webp
