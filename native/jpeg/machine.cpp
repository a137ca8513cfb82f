#include "jpeg/machine.h"

#include <algorithm>

namespace batchfeed::jpeg {
namespace {

// The number that `size` bits stand for: negative if the first of them is 0.
int signed_value(unsigned bits, int size) {
  const unsigned mask = (1U << size) - 1;
  return static_cast<int>(2 * bits > mask ? bits : bits - mask);
}

// Fills the 2^width moves at `to` with the symbols of `code` that lie within so many bits, and with
// as many from `following` as lie behind them. All come after `lead`; where none fits, it stays.
// The moves behind a lead depend only on the width that is left and on its step, so each such part
// is made once, and `made` says where.
using Parts = std::array<std::array<const Skip*, Skip::kMaxLead + 1>, Skip::kBits>;

void fill(Skip* to, int width, Skip lead, const Code& code, const Code* following, Parts& made) {
  Skip* const end = to + (1 << width);
  for (const Code::Word& word : code.words) {
    if (word.length > width) break;
    const int length = word.length + word.size, run = 1 << (width - word.length);
    Skip move{lead.packed + length + (uint32_t{word.step} << Skip::kStepShift)};
    if (move.length() > Skip::kMaxLength) move = lead;
    if (following && length < width && move.step() <= Skip::kMaxLead) {
      const int size = 1 << (width - length);
      const Skip*& part = made[width - length][move.step()];
      if (!part) fill(to, width - length, move, *following, following, made);
      if (!part) part = to;
      for (int i = part == to ? size : 0; i < run; ++i) to[i] = part[i & (size - 1)];
    } else {
      std::fill_n(to, run, move);
    }
    to += run;
  }
  std::fill(to, end, lead);
}

void fill(Skip* to, int width, Skip lead, const Code& code, const Code* following) {
  Parts made{};
  fill(to, width, lead, code, following, made);
}

// The same with values. `prefix` holds the bits of `lead`. A symbol needs its value's first bit to
// lie within the width too, as that is the sign.
void fill(Read* to, int width, Read lead, const Code& code, const Code* following,
          unsigned prefix = 0) {
  Read* const end = to + (1 << width);
  Read move = lead;
  if (lead.step > 0) move.lead[lead.step - 1] = static_cast<int16_t>(prefix + lead.bias);
  for (const Code::Word& word : code.words) {
    if (word.length > width) break;
    const int length = word.length + word.size, run = 1 << (width - word.length);
    const unsigned first = (prefix << word.length | word.bits) << word.size;
    move.length = static_cast<uint8_t>(lead.length + length);
    move.step = static_cast<uint8_t>(lead.step + word.step);
    if (move.length > Read::kMaxLength || (word.size > 0 && run == 1)) {
      std::fill_n(to, run, lead);
    } else if (following && length < width && move.step <= Read::kMaxLead) {
      for (unsigned bits = 0; bits < 1U << word.size; ++bits) {
        move.bias = static_cast<int16_t>(signed_value(bits, word.size) - (first + bits));
        fill(to + (bits << (width - length)), width - length, move, *following, following,
             first + bits);
      }
    } else {
      move.bias = static_cast<int16_t>(signed_value(0, word.size) - first);
      std::fill_n(to, run / 2, move);
      move.bias = static_cast<int16_t>(-first);
      std::fill(to + run / 2, to + run, move);
    }
    to += run;
  }
  std::fill(to, end, lead);
}

}  // namespace

void Code::define(const uint8_t* definition, bool ac) {
  const uint8_t* symbol = definition + 16;
  words.clear();
  for (int length = 1, bits = 0; length <= 16; ++length, bits *= 2) {
    bases_[length - 1] = static_cast<int>(words.size()) - bits;
    for (int i = 0; i < definition[length - 1]; ++i, ++bits, ++symbol) {
      const int zeros = *symbol >> 4, size = *symbol & 15;
      const unsigned step = ac && size == 0 && zeros != 15 ? kEndOfBlock : zeros + 1;
      words.push_back({static_cast<uint16_t>(bits), static_cast<uint8_t>(length),
                       static_cast<uint8_t>(size), static_cast<uint8_t>(step)});
    }
    ends_[length - 1] = bits << (16 - length);
  }
}

Symbol Code::read(uint64_t bits) const {
  const auto top = static_cast<uint32_t>(bits >> 48);
  int shorter = 0;
  for (const uint32_t end : ends_) shorter += top >= end ? 1 : 0;
  if (shorter == 16) return {0, 0, 0};
  const Word& word = words[bases_[shorter] + (top >> (15 - shorter))];
  const int length = word.length + word.size;
  const auto value = static_cast<unsigned>(bits >> (64 - length)) & ((1U << word.size) - 1);
  return {length, word.step, signed_value(value, word.size)};
}

template <class Move>
void Machine<Move>::build(const Frame& frame, const std::array<Code, 2>* const* codes) {
  std::array<int, kMaxComponents> owners{};  // of each component's tables
  for (int c = 0; c < frame.component_count; ++c) {
    owners[c] = static_cast<int>(std::find(codes, codes + c, codes[c]) - codes);
    if (owners[c] != c) continue;
    const auto& [dc, ac] = *codes[c];
    fill(tables_[c].first.data(), Move::kFirstBits, {}, dc, &ac);
    fill(tables_[c].middle.data(), Move::kBits, {}, ac, &ac);
    fill(tables_[c].last.data(), Move::kLastBits, {}, ac, nullptr);
  }
  const std::array<int, 3> layout{frame.blocks(), owners[1], owners[2]};
  if (layout != layout_) link(frame, owners);
  layout_ = layout;
}

template <class Move>
void Machine<Move>::link(const Frame& frame, const std::array<int, kMaxComponents>& owners) {
  for (int block = 0; block < frame.blocks(); ++block) {
    const unsigned base = block * kStatesPerBlock;
    const int next = (block + 1) % frame.blocks();
    const auto set = [&](unsigned from, unsigned to, int owner, const Move* moves, int width) {
      const bool starts = from == 0 || from >= kCoefficients;
      for (unsigned state = base + from; state < base + to; ++state) {
        table[state] = moves;
        shift[state] = static_cast<uint8_t>(64 - width);
        settled[state] = static_cast<uint16_t>(starts ? owner * kStatesPerBlock : state);
        if constexpr (std::is_same_v<Move, Skip>) {
          const int64_t logged = from >= kCoefficients ? 1 : 0;
          advance[state] =
              (logged << 32) + (settled[state] - int64_t{state}) * (1 << Skip::kStepShift);
        } else {
          const int blocks_on = from >= kCoefficients ? 1 : 0;
          advance[state] = 2 * (blocks_on * kCoefficients + (block - owner) * int{kStatesPerBlock});
        }
      }
    };
    const Tables& own = tables_[owners[frame.component_of(block)]];
    const Tables& following = tables_[owners[frame.component_of(next)]];
    set(0, 1, block, own.first.data(), Move::kFirstBits);
    set(1, kCoefficients - Move::kMaxLead, block, own.middle.data(), Move::kBits);
    set(kCoefficients - Move::kMaxLead, kCoefficients, block, own.last.data(), Move::kLastBits);
    set(kCoefficients, kStatesPerBlock, next, following.first.data(), Move::kFirstBits);
    // A value beyond the block has been stored in the wrong place, which `Code`'s caller mends.
    if (std::is_same_v<Move, Read>) set(kCoefficients + 1, kEndOfBlock + 1, next, none_.data(), 1);
  }
}

template class Machine<Skip>;
template class Machine<Read>;

}  // namespace batchfeed::jpeg
