#include "jpeg/machine.h"

#include <algorithm>

namespace batchfeed::jpeg {
namespace {

using Words = std::vector<Code::Word>;

// The number that `size` bits stand for: negative if the first of them is 0.
int signed_value(unsigned bits, int size) {
  const unsigned mask = (1U << size) - 1;
  return static_cast<int>(2 * bits > mask ? bits : bits - mask);
}

// Also writes over up to kSpareMoves after them, so tables are filled in the order of their memory.
template <class Move>
void repeat(Move* to, ptrdiff_t count, Move move) {
  using Bits = std::conditional_t<sizeof move == 8, uint64_t, uint32_t>;
  using Several [[gnu::vector_size(16)]] = Bits;
  Bits bits = 0;
  std::memcpy(&bits, &move, sizeof move);
  const Several several = Several{} + bits;
  const Move* const end = to + count;
  do {
    for (int i = 0; i < kSpareMoves; i += sizeof several / sizeof move) {
      std::memcpy(to + i, &several, sizeof several);
    }
    to += kSpareMoves;
  } while (to < end);
}

// Fills the 2^width moves at `to` with the `words` that lie within so many bits, and with
// as many from `following` as lie behind them. All come after `lead`; where none fits, it stays.
// The moves behind a lead depend only on the width that is left and on its step, so each such part
// is made once, and `made` says where.
using Parts = std::array<std::array<const Skip*, Skip::kMaxLead + 1>, Skip::kBits>;

void fill(Skip* to, int width, Skip lead, const Words& words, const Words* following, Parts& made) {
  Skip* const end = to + (1 << width);
  for (const Code::Word& word : words) {
    if (word.length > width) break;
    const int length = word.length + word.size, run = 1 << (width - word.length);
    Skip move{lead.packed + length + (uint32_t{word.step} << Skip::kStepShift)};
    if (move.length() > Skip::kMaxLength) move = lead;
    if (following && length < width && move.step() <= Skip::kMaxLead) {
      const int size = 1 << (width - length);
      const Skip*& part = made[width - length][move.step()];
      if (!part) fill(to, width - length, move, *following, following, made);
      if (!part) part = to;
      for (int i = part == to ? size : 0; i < run; i += std::min(size, kSpareMoves)) {
        std::memmove(to + i, part + (i & (size - 1)), kSpareMoves * sizeof(Skip));
      }
    } else {
      repeat(to, run, move);
    }
    to += run;
  }
  repeat(to, end - to, lead);
}

void fill(Skip* to, int width, Skip lead, const Words& words, const Words* following) {
  Parts made{};
  fill(to, width, lead, words, following, made);
}

// The same with values. `prefix` holds the bits of `lead`. A symbol needs its value's first bit to
// lie within the width too, as that is the sign.
void fill(Read* to, int width, Read lead, const Words& words, const Words* following,
          unsigned prefix = 0) {
  Read* const end = to + (1 << width);
  Read move = lead;
  if (lead.step > 0) move.lead[lead.step - 1] = static_cast<int16_t>(prefix + lead.bias);
  for (const Code::Word& word : words) {
    if (word.length > width) break;
    const int length = word.length + word.size, run = 1 << (width - word.length);
    const unsigned first = (prefix << word.length | word.bits) << word.size;
    move.length = static_cast<uint8_t>(lead.length + length);
    move.step = static_cast<uint8_t>(lead.step + word.step);
    if (move.length > Read::kMaxLength || (word.size > 0 && run == 1)) {
      repeat(to, run, lead);
    } else if (following && length < width && move.step <= Read::kMaxLead) {
      for (unsigned bits = 0; bits < 1U << word.size; ++bits) {
        move.bias = static_cast<int16_t>(signed_value(bits, word.size) - (first + bits));
        fill(to + (bits << (width - length)), width - length, move, *following, following,
             first + bits);
      }
    } else {
      move.bias = static_cast<int16_t>(signed_value(0, word.size) - first);
      repeat(to, run / 2, move);
      move.bias = static_cast<int16_t>(-first);
      repeat(to + run / 2, run - run / 2, move);
    }
    to += run;
  }
  repeat(to, end - to, lead);
}

// Lets the words that begin with kOnes ones and do not fit into `middle` go on in `rest`.
template <class Tables>
void continue_long_words(Tables& tables, const Words& words) {
  using Move = typename decltype(tables.rest)::value_type;
  constexpr unsigned kPrefix = (1 << kOnes) - 1;
  thread_local Words rests;
  rests.clear();
  for (Code::Word word : words) {
    if (word.length <= kOnes || word.bits >> (word.length - kOnes) != kPrefix) continue;
    word.length -= kOnes;
    word.bits -= kPrefix << word.length;
    rests.push_back(word);
  }
  fill(tables.rest.data(), Move::kRestBits, {}, rests, nullptr);
  const auto ones = tables.middle.end() - (tables.middle.size() >> kOnes);
  if constexpr (std::is_same_v<Move, Skip>) {
    const auto is_none = [](Skip move) { return move.packed == 0; };
    constexpr uint32_t kStep = kInWord << Skip::kStepShift;
    std::replace_if(ones, tables.middle.end(), is_none, Skip{kStep + kOnes});
    // A lane that stands still must stay within the word, though its state is settled.
    for (Skip& move : tables.rest) move.packed = is_none(move) ? kStep : move.packed;
  } else {
    const Read first{kOnes, kInWord, -static_cast<int16_t>(kPrefix), {}};  // which stores a 0
    std::replace_if(ones, tables.middle.end(), [](Read move) { return move.length == 0; }, first);
  }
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
    fill(tables_[c].first.data(), Move::kFirstBits, {}, dc.words, &ac.words);
    fill(tables_[c].middle.data(), Move::kBits, {}, ac.words, &ac.words);
    fill(tables_[c].last.data(), Move::kLastBits, {}, ac.words, nullptr);
    continue_long_words(tables_[c], ac.words);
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
      const bool moves_on = from >= kCoefficients && from < kInWord;  // to the next block
      const unsigned back = from >= kInWord ? kInWord : 0;
      for (unsigned state = base + from; state < base + to; ++state) {
        table[state] = moves;
        shift[state] = static_cast<uint8_t>(64 - width);
        settled[state] = static_cast<uint16_t>(moves_on ? owner * kStatesPerBlock : state - back);
        if constexpr (std::is_same_v<Move, Skip>) {
          const int64_t logged = moves_on ? 1 : 0;
          advance[state] =
              (logged << 32) + (settled[state] - int64_t{state}) * (1 << Skip::kStepShift);
        } else {
          const int blocks_on = moves_on ? 1 : 0;
          advance[state] = 2 * (blocks_on * kCoefficients + (block - owner) * int{kStatesPerBlock});
        }
      }
    };
    const Tables& own = tables_[owners[frame.component_of(block)]];
    const Tables& following = tables_[owners[frame.component_of(next)]];
    set(0, 1, block, own.first.data(), Move::kFirstBits);
    set(1, kCoefficients - Move::kMaxLead, block, own.middle.data(), Move::kBits);
    set(kCoefficients - Move::kMaxLead, kCoefficients, block, own.last.data(), Move::kLastBits);
    set(kCoefficients, kInWord, next, following.first.data(), Move::kFirstBits);
    set(kInWord, kStatesPerBlock, block, own.rest.data(), Move::kRestBits);
    // A value beyond the block has been stored in the wrong place, which `Code`'s caller mends.
    if (std::is_same_v<Move, Read>) set(kCoefficients + 1, kEndOfBlock + 1, next, none_.data(), 1);
  }
}

template class Machine<Skip>;
template class Machine<Read>;

}  // namespace batchfeed::jpeg
