// Decodes a block that is nearly all literals, as those of a zipped JPEG are, at several places at
// once.
//
// Each look-up waits for the one before it, so one lane leaves the CPU mostly idle. Only the first
// lane knows where its symbols start. The others read nonsense at first, but Huffman codes fall
// into step by themselves: once a lane has begun a round at a bit where a true symbol starts, all
// that it read from there on is true.
#include <algorithm>

#include "cpu/cpu.h"
#include "io/deflate_symbols.h"

#define BATCHFEED_UNROLLED _Pragma("GCC unroll 8")

namespace batchfeed {

using namespace deflate;

class Inflater::Lanes {
 public:
  // Takes the inflater as far through its block as lanes pay.
  static void run(Inflater* inflater) {
    size_t bits = 0, literals = 0;  // that the code expects of 2^15 symbols
    const auto& code = inflater->literals_;
    const uint32_t* entry = code.sorted.data();
    for (int length = 1; length <= kLongestCode; ++length) {
      for (const uint32_t* const end = entry + code.counts[length]; entry < end; ++entry) {
        bits += length << (kLongestCode - length);
        literals += length <= kBits ? (*entry & kLiteral) >> length : 0;
      }
    }
    if (literals < kLeastLiterals) return;
    Lanes lanes(*inflater);
    while (lanes.pass(kRound * bits >> (kLongestCode - 4))) continue;
  }

 private:
  static constexpr size_t kCount = 6, kRound = 6;  // lanes; the symbols that one load serves
  static constexpr int kBits = 9;                  // of the longest code that does not end a round
  // In rounds: the most that a lane reads, and how many of them lie in the next one's part.
  // One pass then covers the 16,384 symbols that zlib puts into a block.
  static constexpr size_t kRounds = 484, kOverlap = 24;
  static constexpr size_t kLeastLiterals = (1 << kLongestCode) / 100 * 96;
  static constexpr size_t kMargin = 32;  // bytes that a round may load
  static constexpr size_t kCopied = 64;  // literals at a time, which may be more than are left

  struct Symbol {
    uint32_t entry, bits;       // the latter with those of its distance
    uint16_t length, distance;  // of a match; 0 for a literal, a block's end, or no symbol
  };
  // A round that was ended by a symbol which `table_` leaves out.
  struct Break {
    uint16_t round, literals;
    Symbol symbol;
  };

  explicit Lanes(Inflater& inflater) : inflater_(inflater) {
    for (size_t i = 0; i < table_.size(); ++i) {
      const uint32_t entry = inflater.literals_.table[i];
      const bool fits = (entry & kLiteral) != 0 && bits_of(entry) <= kBits;
      table_[i] = fits ? (entry >> 16 << 8 | bits_of(entry)) : 0;
    }
  }

  // `pace` is the bits of 16 rounds. Returns true if the lanes ended within the block.
  bool pass(size_t pace) {
    input_ = inflater_.input + inflater_.bit / 8;
    const size_t size = inflater_.input_size - inflater_.bit / 8;
    const size_t room = inflater_.end - inflater_.next;
    last_ = 8 * (std::clamp<size_t>(size, kMargin, 1 << 20) - kMargin);
    const size_t part =
        std::min({kRounds - kOverlap, 16 * last_ / pace / kCount, room / kRound / kCount});
    if (part < kOverlap) return false;
    position_ = inflater_.bit % 8;
    rounds_ = part + kOverlap;
    read(part * pace / 16);
    size_t lane = 0;
    while (lane < kCount && adopt(lane)) ++lane;
    inflater_.bit = 8 * (input_ - inflater_.input) + position_;
    return lane == kCount;
  }

  uint64_t bits_at(uint32_t position) const {
    return little_endian64(input_ + position / 8) >> position % 8;
  }

  Symbol symbol_at(uint32_t position) const {
    const uint64_t bits = bits_at(position);
    const uint32_t entry = inflater_.literals_.entry(bits);
    const uint64_t rest = bits >> bits_of(entry);
    const uint32_t far = (entry & kMatch) != 0 ? inflater_.distances_.entry(rest) : 0;
    if ((far & kMatch) == 0) return {entry, std::max(bits_of(entry), 1U), 0, 0};
    return {entry, bits_of(entry) + bits_of(far), static_cast<uint16_t>(value_of(entry, bits)),
            static_cast<uint16_t>(value_of(far, rest))};
  }

  // The lanes start `stretch` bits apart. One that meets an entry of 0 stands still in that round.
  void read(size_t stretch) {
    break_counts_.fill(0);
    for (size_t i = 0; i < kCount; ++i) starts_[0][i] = position_ + i * stretch;
    const uint32_t last = last_;
    for (size_t round = 0; round < rounds_; ++round) {
      uint64_t bits[kCount];  // the highest set bit is a mark, which shows how far they have moved
      BATCHFEED_UNROLLED
      for (size_t i = 0; i < kCount; ++i) bits[i] = bits_at(starts_[round][i]) | uint64_t{1} << 63;
      BATCHFEED_UNROLLED
      for (size_t turn = 0; turn < kRound; ++turn) {
        BATCHFEED_UNROLLED
        for (size_t i = 0; i < kCount; ++i) {
          const uint16_t entry = table_[bits[i] % table_.size()];
          entries_[i][kRound * round + turn] = entry;
          bits[i] >>= bits_of(entry);
          if (turn + 1 < kRound) continue;
          uint32_t position = starts_[round][i] + __builtin_clzll(bits[i]);
          if (__builtin_expect(entry == 0, 0)) position += note_break(i, round, position);
          starts_[round + 1][i] = std::min(position, last);
        }
      }
    }
  }

  // Returns the symbol's bits.
  uint32_t note_break(size_t lane, size_t round, uint32_t position) {
    uint16_t literals = 0;
    while (entries_[lane][kRound * round + literals] != 0) ++literals;
    const Symbol symbol = symbol_at(position);
    breaks_[lane][break_counts_[lane]++] = {static_cast<uint16_t>(round), literals, symbol};
    if (lane == 0 && (symbol.entry & kEndOfBlock) != 0) rounds_ = round;
    return symbol.bits;
  }

  // Writes the symbol at `position_`. False if it is left to the inflater.
  bool write(const Symbol& symbol) {
    uint8_t*& to = inflater_.next;
    if (symbol.length + 2 * kPiece > static_cast<size_t>(inflater_.end - to)) return false;
    if ((symbol.entry & kLiteral) != 0) {
      *to++ = static_cast<uint8_t>(symbol.entry >> 16);
    } else {
      if (symbol.distance == 0 || symbol.distance > to - inflater_.history) return false;
      repeat(to, to + symbol.length, symbol.distance);
      to += symbol.length;
    }
    position_ += symbol.bits;
    return true;
  }

  static void copy_literals(const uint16_t* entries, size_t count, uint8_t* __restrict to) {
    for (size_t done = 0; done < count; done += kCopied) {
      for (size_t i = 0; i < kCopied; ++i) to[done + i] = entries[done + i] >> 8;
    }
  }

  // Writes a lane's rounds, and single symbols until it is in step. False if the pass ends there.
  bool adopt(size_t lane) {
    size_t round = 0, rounds = rounds_;
    while (rounds > 0 && starts_[rounds][lane] == last_) --rounds;
    for (;;) {
      while (round < rounds && starts_[round][lane] < position_) ++round;
      if (round == rounds) return false;
      if (starts_[round][lane] == position_) break;
      if (!write(symbol_at(position_))) return false;
    }
    Break* stop = breaks_[lane].data();
    const Break* const end = std::partition_point(
        stop, stop + break_counts_[lane], [&](const Break& one) { return one.round < rounds; });
    while (stop < end && stop->round < round) ++stop;
    for (;; round = stop++->round + 1) {
      const size_t count =
          stop == end ? kRound * (rounds - round) : kRound * (stop->round - round) + stop->literals;
      if (count + kCopied > static_cast<size_t>(inflater_.end - inflater_.next)) return false;
      const uint16_t* const entries = &entries_[lane][kRound * round];
      copy_literals(entries, count, inflater_.next);
      inflater_.next += count;
      if (stop == end) break;
      position_ = starts_[stop->round + 1][lane] - stop->symbol.bits;
      if (!write(stop->symbol)) return false;
    }
    position_ = starts_[rounds][lane];
    return true;
  }

  Inflater& inflater_;
  std::array<uint16_t, 1 << kBits> table_;  // a literal and its code's length; else 0
  // Positions are in bits from `input_`. The first is the true one; no round starts past the last.
  const uint8_t* input_ = nullptr;
  uint32_t position_ = 0, last_ = 0;
  size_t rounds_ = 0;
  std::array<std::array<uint32_t, kCount>, kRounds + 1> starts_;
  std::array<std::array<uint16_t, kRound * kRounds + kCopied>, kCount> entries_;
  std::array<std::array<Break, kRounds>, kCount> breaks_;
  std::array<size_t, kCount> break_counts_;
};

void Inflater::decode_in_lanes() { cpu::with_fast_shifts<Lanes::run>(this); }

}  // namespace batchfeed
