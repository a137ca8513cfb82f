#include "io/deflate.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/cpu.h"
#include "io/checksums.h"
#include "io/deflate_symbols.h"

namespace batchfeed {

using namespace deflate;

namespace {

// Lengths and distances come in groups of `group` symbols, each with one more extra bit.
constexpr uint32_t match_entry(int symbol, int group, int least) {
  const int extra = std::max(symbol / group - 1, 0);
  return (least + (extra == 0 ? symbol : (group + symbol % group) << extra)) << 16 | kMatch | extra;
}

// For each alphabet, the entries of its symbols without the lengths of their codes.
constexpr auto kMeanings = [] {
  std::array<std::array<uint32_t, 288>, 3> meanings{};
  for (uint32_t s = 0; s < 256; ++s) meanings[0][s] = meanings[2][s] = s << 16 | kLiteral;
  meanings[0][256] = kEndOfBlock;
  for (int s = 0; s < 28; ++s) meanings[0][257 + s] = match_entry(s, 4, 3);
  meanings[0][285] = kLongestMatch << 16 | kMatch;
  for (int s = 0; s < 30; ++s) meanings[1][s] = match_entry(s, 2, 1);
  return meanings;
}();

}  // namespace

// False unless the codes fill their space. As in zlib, no code at all or a lone bit will do too.
template <int kBits>
bool Inflater::Code<kBits>::assign(const uint8_t* lengths, int symbols, Alphabet alphabet) {
  counts.fill(0);
  for (int symbol = 0; symbol < symbols; ++symbol) ++counts[lengths[symbol]];
  std::array<int, kLongestCode + 2> starts{};
  int unused = 1;
  for (int length = 1; length <= kLongestCode; ++length) {
    unused = 2 * unused - counts[length];
    starts[length + 1] = starts[length] + counts[length];
  }
  const int used = starts.back();
  if (unused != 0 && (used > 1 || used != counts[1] || alphabet == Alphabet::lengths)) return false;
  const auto& meanings = kMeanings[static_cast<int>(alphabet)];
  for (int symbol = 0; symbol < symbols; ++symbol) {
    const int length = lengths[symbol];
    if (length != 0) sorted[starts[length]++] = meanings[symbol] + 0x101 * length;
  }

  // Codes are stored first bit lowest, so the table doubles with each length, and `code` counts
  // from its top bit down.
  table[0] = 0;
  const uint32_t* entries = sorted.data();
  for (uint32_t length = 1, half = 1, code = 0; length <= kBits; ++length, half *= 2) {
    std::copy_n(table.begin(), half, table.begin() + half);
    for (int i = 0; i < counts[length]; ++i) {
      table[code] = *entries++;
      const uint32_t zero = 1U << (31 - __builtin_clz((~code & (2 * half - 1)) | 1));
      code = (code & (zero - 1)) | zero;
    }
  }
  std::copy(table.begin(), table.end(), widths.begin());
  return true;
}

// The next 57 bits or more. Past the end of the input they are zeros.
inline uint64_t Inflater::peek() const {
  if (bit / 8 + 8 <= input_size) return little_endian64(input + bit / 8) >> bit % 8;
  uint64_t word = 0;
  for (size_t at = input_size; at > bit / 8; --at) word = word << 8 | input[at - 1];
  return word >> bit % 8;
}

inline uint32_t Inflater::take(int count) {
  const uint32_t value = peek() & ((1U << count) - 1);
  bit += count;
  return value;
}

bool Inflater::read_header() {
  is_last_ = take(1) != 0;
  const uint32_t type = take(2);
  block_ = type == 0 ? Block::stored : Block::coded;
  if (type == 0) {
    bit = (bit + 7) / 8 * 8;
    left_ = take(16);
    return (left_ ^ take(16)) == 0xFFFF;
  }
  if (type != 1) return type == 2 && read_codes();
  std::array<uint8_t, kMostSymbols> lengths{};
  lengths.fill(5);
  distances_.assign(lengths.data(), 32, Alphabet::distances);
  for (int s = 0; s < kMostSymbols; ++s) lengths[s] = s < 144 || s >= 280 ? 8 : s < 256 ? 9 : 7;
  return literals_.assign(lengths.data(), kMostSymbols, Alphabet::literals);
}

bool Inflater::read_codes() {
  constexpr std::array<uint8_t, 19> kOrder{16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                           11, 4,  12, 3, 13, 2, 14, 1, 15};
  const int literals = 257 + static_cast<int>(take(5));
  const int distances = 1 + static_cast<int>(take(5)), total = literals + distances;
  if (literals > 286 || distances > 30) return false;
  std::array<uint8_t, kMostSymbols + 32> lengths{};
  for (uint32_t i = 0, given = 4 + take(4); i < given; ++i) lengths[kOrder[i]] = take(3);
  Code<7> of_lengths;
  if (!of_lengths.assign(lengths.data(), kOrder.size(), Alphabet::lengths)) return false;
  for (int at = 0; at < total;) {
    const uint32_t entry = of_lengths.short_entry(peek());
    const int symbol = static_cast<int>(entry >> 16);
    bit += bits_of(entry);
    if (symbol < 16) {
      lengths[at++] = symbol;
      continue;
    }
    const int count = static_cast<int>(symbol == 18 ? 11 + take(7) : 3 + take(symbol - 14));
    if (count > total - at || (symbol == 16 && at == 0)) return false;
    std::fill_n(&lengths[at], count, symbol == 16 ? lengths[at - 1] : 0);
    at += count;
  }
  return lengths[256] != 0 && literals_.assign(lengths.data(), literals, Alphabet::literals) &&
         distances_.assign(&lengths[literals], distances, Alphabet::distances);
}

Inflater::Status Inflater::copy_stored() {
  const size_t count = std::min({left_, input_size - bit / 8, static_cast<size_t>(end - next)});
  next = std::copy_n(input + bit / 8, count, next);
  bit += 8 * count;
  left_ -= count;
  if (left_ == 0) return Status::between_blocks;
  return next == end ? Status::needs_room : Status::needs_input;
}

// Takes literals and sound matches while neither buffer's end is near, and leaves all else.
void Inflater::decode_quickly(Inflater* self) {
  constexpr ptrdiff_t kRoom = 4 + kLongestMatch + 2 * kPiece, kInput = 32;
  const uint8_t *const input = self->input, *from = input + self->bit / 8;
  const uint8_t *const input_end = input + self->input_size, *const end = self->end;
  const uint8_t* const history = self->history;
  uint8_t* to = self->next;
  if (input_end - from < kInput) return;

  // Only the low six bits of `count` are kept right. After a refill, all 64 `bits` are the input's.
  uint64_t bits = 0;
  uint32_t count = 0;
  const auto refill = [&] {
    bits |= little_endian64(from) << (count & 63);
    from += 7 - (count >> 3 & 7);
    count |= 56;
  };
  const auto drop = [&](uint32_t entry) {
    bits >>= bits_of(entry);
    count -= entry;
  };
  refill();
  drop(self->bit % 8);
  uint32_t entry = 0, width = 0;
  const auto& widths = self->literals_.widths;
  const auto look_up = [&] {
    width = widths[bits % widths.size()];
    entry = self->literals_.short_entry(bits);
  };
  look_up();
  const auto literal = [&] {
    if ((entry & kLiteral) == 0) return false;
    drop(width);
    *to++ = static_cast<uint8_t>(entry >> 16);
    look_up();
    return true;
  };
  while (input_end - from >= kInput && end - to >= kRoom) {
    refill();
    if (literal()) {
      if (literal() && literal() && literal()) continue;  // NOLINT(misc-redundant-expression)
      refill();
    }
    if ((entry & kMatch) == 0) {
      width = entry = self->literals_.entry(bits);
      if (literal()) continue;
      if ((entry & kMatch) == 0) break;
    }
    const uint64_t rest = bits >> bits_of(entry);
    const uint32_t far = self->distances_.entry(rest);
    const size_t length = value_of(entry, bits), distance = value_of(far, rest);
    if ((far & kMatch) == 0 || distance > static_cast<size_t>(to - history)) break;
    drop(entry);
    drop(far);
    look_up();
    repeat(to, to + length, distance);
    to += length;
  }
  self->bit = 8 * (from - input) - (count & 63);
  self->next = to;
}

Inflater::Status Inflater::decode() {
  if (left_ == 0) decode_in_lanes();
  for (;;) {
    if (left_ > 0 && left_ + 2 * kPiece <= static_cast<size_t>(end - next)) {
      repeat(next, next + left_, distance_);
      next += std::exchange(left_, 0);
    }
    for (; left_ > 0; --left_, ++next) {
      if (next == end) return Status::needs_room;
      *next = *(next - distance_);
    }
    cpu::with_fast_shifts<decode_quickly>(this);
    const uint64_t bits = peek();
    const uint32_t entry = literals_.entry(bits);
    const uint64_t rest = bits >> bits_of(entry);
    const uint32_t far = (entry & kMatch) != 0 ? distances_.entry(rest) : 0;
    const size_t after = bit + bits_of(entry) + bits_of(far);
    if (after > 8 * input_size) return Status::needs_input;
    if ((entry & kLiteral) != 0) {
      if (next == end) return Status::needs_room;
      *next++ = static_cast<uint8_t>(entry >> 16);
    } else if ((entry & kEndOfBlock) == 0) {
      distance_ = value_of(far, rest);
      if ((far & kMatch) == 0 || distance_ > static_cast<size_t>(next - history)) {
        return Status::corrupt;
      }
      left_ = value_of(entry, bits);
    }
    bit = after;
    if ((entry & kEndOfBlock) != 0) return Status::between_blocks;
  }
}

Inflater::Status Inflater::run() {
  if (block_ == Block::none) {
    const size_t start = bit;
    const bool sound = read_header();
    if (bit > 8 * input_size) {
      bit = start;
      reset();
      return Status::needs_input;
    }
    if (!sound) return Status::corrupt;
  }
  const Status status = block_ == Block::stored ? copy_stored() : decode();
  if (status != Status::between_blocks) return status;
  reset();
  return is_last_ ? Status::ended : status;
}

Inflater::Status Inflater::run_to_end() {
  for (;;) {
    if (const Status status = run(); status != Status::between_blocks) return status;
  }
}

bool is_zlib_header(const uint8_t* two_bytes) {
  constexpr int kDeflate = 8, kHasDictionary = 0x20;
  return (two_bytes[0] & 0x8f) == kDeflate && big_endian16(two_bytes) % 31 == 0 &&
         (two_bytes[1] & kHasDictionary) == 0;
}

Inflated inflate_zlib(const uint8_t* data, size_t size, uint8_t* to, size_t room) {
  using Status = Inflater::Status;
  constexpr size_t kHeader = 2, kSum = 4;
  if (size < kHeader) return {Status::needs_input, 0};
  if (!is_zlib_header(data)) return {Status::corrupt, 0};
  Inflater inflater;
  inflater.input = data + kHeader;
  inflater.input_size = size - kHeader;
  inflater.history = inflater.next = to;
  inflater.end = to + room;
  const Status status = inflater.run_to_end();
  const size_t made = inflater.next - to, sum_at = kHeader + (inflater.bit + 7) / 8;
  if (status != Status::ended) return {status, made};
  if (size - sum_at < kSum) return {Status::needs_input, made};
  return {adler32(to, made) == big_endian32(data + sum_at) ? status : Status::corrupt, made};
}

}  // namespace batchfeed
