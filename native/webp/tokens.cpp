#include "webp/tokens.h"

#include <algorithm>

#include "webp/tables.h"

namespace batchfeed::webp {
namespace {

constexpr uint8_t kZigzag[16] = {0, 1, 4, 8, 5, 2, 3, 6, 9, 12, 13, 10, 7, 11, 14, 15};
constexpr uint8_t kBands[16] = {0, 1, 2, 3, 6, 4, 5, 6, 6, 6, 6, 6, 6, 6, 6, 7};

// Magnitudes from 5 on come in six classes, with further bits that count up from the least.
struct Magnitudes {
  uint8_t least, bits, chances[11];
};
constexpr Magnitudes kClasses[6] = {
    {5, 1, {159}},
    {7, 2, {165, 145}},
    {11, 3, {173, 148, 140}},
    {19, 4, {176, 155, 140, 135}},
    {35, 5, {180, 157, 141, 134, 130}},
    {67, 11, {254, 254, 243, 230, 196, 177, 153, 140, 133, 130, 129}},
};

// A position has a tree for each context, the classes' further bits, and two signs.
constexpr int kForksOfPosition = 3 * 11 + 26 + 2;

}  // namespace

// Adds the forks of one position after another, from the last, as each leads to the next.
class TokenGraph::Builder {
 public:
  explicit Builder(Edge* edges) : edges_(edges) {}

  // Ways into the position that was added last: by context, and after a zero.
  Edge entries[3] = {}, after_zero = kEmpty;

  void begin_kind() { entries[0] = entries[1] = entries[2] = after_zero = kEnd; }

  void add(int position, bool is_first, const uint8_t (&chances)[3][11]) {
    const auto adding = [&](Edge edge, Edge summand) {
      return edge | summand | Edge{kZigzag[position]} << 32;
    };
    const auto sign_before = [&](Edge next) { return fork(128, next, adding(next, 0x8000)); };
    const Edge one = adding(sign_before(entries[1]), 1), sign = sign_before(entries[2]);
    Edge large[6];
    for (int i = 0; i < 6; ++i) {
      const auto& [least, bits, bit_chances] = kClasses[i];
      Edge next = sign;
      for (int bit = 0; bit < bits; ++bit) {
        next = fork(bit_chances[bits - 1 - bit], next, adding(next, 1 << bit));
      }
      large[i] = adding(next, least);
    }
    const Edge zero = after_zero;
    for (int context = 0; context < 3; ++context) {
      const auto node = [&](int i, Edge no, Edge yes) {
        return fork(chances[context][i], no, yes);
      };
      const Edge small = node(4, adding(sign, 2), node(5, adding(sign, 3), adding(sign, 4)));
      const Edge huge = node(8, node(9, large[2], large[3]), node(10, large[4], large[5]));
      const Edge several = node(3, small, node(6, node(7, large[0], large[1]), huge));
      const Edge token = node(1, zero, node(2, one, several));
      entries[context] = node(0, is_first ? kEmpty : kEnd, token);
      if (context == 0) after_zero = token;  // a block does not end with a zero
    }
  }

 private:
  Edge fork(uint8_t chance, Edge no, Edge yes) {
    edges_[count_++] = no;
    edges_[count_++] = yes;
    return Edge{chance} << 48 | (count_ - 2) << 16;
  }

  Edge* edges_;
  Edge count_ = 2;  // past the targets that end a block
};

void TokenGraph::build(BoolReader& header) {
  edges_.reset(new Edge[2 + 4 * 16 * 2 * kForksOfPosition]);
  Builder builder(edges_.get());
  for (int kind = 0, i = 0; kind < 4; ++kind) {
    uint8_t chances[8][3][11];
    for (auto& band : chances) {
      for (int n = 0; n < 3 * 11; ++n, ++i) {
        band[n / 11][n % 11] =
            header.read(kKeepingChances[i]) ? header.number(8) : kTokenChances[i];
      }
    }
    builder.begin_kind();
    const int first = kind == kLumaWithoutMean ? 1 : 0;
    for (int position = 15; position >= first; --position) {
      builder.add(position, position == first, chances[kBands[position]]);
    }
    std::copy_n(builder.entries, 3, entries_[kind]);
  }
}

}  // namespace batchfeed::webp
