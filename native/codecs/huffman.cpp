#include "codecs/huffman.h"

#include <algorithm>
#include <cstring>

#include "cpu/cpu.h"

#define BATCHFEED_INLINE __attribute__((always_inline)) inline

namespace batchfeed::jpeg {
namespace {

// Bounds are checked between MCUs, so the data ends in room for the longest possible one.
constexpr size_t kPadding = Scan::kMaxBlocks * 64 * 4 + 16;

// From coding order to a block's. Anything past the end lands on the DC, which is written last.
constexpr std::array<uint8_t, 256> kPlaces = [] {
  std::array<uint8_t, 256> places{};
  size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int y = diagonal % 2 ? i : diagonal - i, x = diagonal - y;
      if (y < 8 && x < 8) places[next++] = static_cast<uint8_t>(y * 8 + x);
    }
  }
  return places;
}();

// The number that the low `size` bits stand for: negative if the first of them is 0.
BATCHFEED_INLINE int32_t signed_value(uint32_t bits, int size) {
  const uint32_t mask = (1U << size) - 1;
  bits &= mask;
  const auto negative = static_cast<uint32_t>(static_cast<int32_t>(2 * bits - mask) >> 31);
  return static_cast<int32_t>(bits - (mask & negative));
}

class BitReader {
 public:
  BATCHFEED_INLINE BitReader(const uint8_t* data, size_t position) : next_(data + position / 8) {
    refill();
    skip(static_cast<int>(position % 8));
  }

  // Makes 56 bits or more available. A symbol takes at most 31, which leaves enough to look the
  // next one up before the refill has finished.
  BATCHFEED_INLINE void refill() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    bits |= word >> count_;
    next_ += (count_ ^ 63) >> 3;
    count_ |= 56;
  }

  BATCHFEED_INLINE void skip(int length) {
    bits <<= length;
    count_ -= length;
  }

  // The value in the last `size` of the next `length` bits.
  BATCHFEED_INLINE int32_t value(int length, int size) const {
    return signed_value(static_cast<uint32_t>(bits >> (-length & 63)), size);
  }

  size_t position(const uint8_t* data) const { return (next_ - data) * 8 - count_; }

  uint64_t bits = 0;  // the next one is the highest

 private:
  const uint8_t* next_;
  uint64_t count_ = 0;
};

template <bool kStore>
BATCHFEED_INLINE bool read_ac(BitReader& reader, const AcTable& table, int16_t* block) {
  const auto store = [&](const AcTable::Entry& entry, size_t k) {
    if (!kStore) return;
    block[kPlaces[k + entry.lead_step]] = entry.lead_value;
    block[kPlaces[k + entry.step]] = static_cast<int16_t>(reader.value(entry.length, entry.size));
  };
  for (size_t k = 0;;) {  // the last coefficient read
    const AcTable::Entry& entry = table.entries[reader.bits >> (64 - AcTable::kBits)];
    reader.refill();
    store(entry, k);
    if (__builtin_expect(k + entry.step < 63, 1)) {
      k += entry.step;
      reader.skip(entry.length);
    } else if (entry.step != AcTable::kLongCode) {
      reader.skip(k + entry.lead_step >= 63 ? entry.lead_length : entry.length);
      return true;
    } else {
      const Code::Match match = table.code.find(reader.bits, AcTable::kBits + 1);
      if (match.length == 0) return false;
      const AcTable::Entry rare = AcTable::single(match);
      store(rare, k);
      reader.skip(rare.length);
      k += rare.step;
      if (k >= 63) return true;
    }
  }
}

struct Mcu {
  const Scan& scan;
  const uint8_t* data;
  size_t& position;
  uint32_t* predictions;
  int16_t (*const* coefficients)[64];
};

template <bool kStore>
BATCHFEED_INLINE bool read_blocks(const Mcu& mcu) {
  BitReader reader(mcu.data, mcu.position);
  for (int i = 0; i < mcu.scan.block_count; ++i) {
    const Scan::Block& block = mcu.scan.blocks[i];
    DcTable::Entry dc = block.dc->entries[reader.bits >> (64 - DcTable::kBits)];
    reader.refill();
    if (__builtin_expect(dc.length == 0, 0)) {
      const Code::Match match = block.dc->code.find(reader.bits, DcTable::kBits + 1);
      if (match.length == 0) return false;
      dc = {static_cast<uint8_t>(match.length + match.symbol), static_cast<uint8_t>(match.symbol)};
    }
    const uint32_t level = mcu.predictions[block.component] += reader.value(dc.length, dc.size);
    reader.skip(dc.length);
    int16_t* coefficients = kStore ? *mcu.coefficients[i] : nullptr;
    if (!read_ac<kStore>(reader, *block.ac, coefficients)) return false;
    if (kStore) coefficients[0] = static_cast<int16_t>(level);
  }
  mcu.position = reader.position(mcu.data);
  return true;
}

bool read_portably(const Mcu& mcu) {
  return mcu.coefficients ? read_blocks<true>(mcu) : read_blocks<false>(mcu);
}

#ifdef __x86_64__
// The same code, with shifts that take one instruction.
__attribute__((target("bmi,bmi2,movbe"))) bool read_with_bmi2(const Mcu& mcu) {
  return mcu.coefficients ? read_blocks<true>(mcu) : read_blocks<false>(mcu);
}
#endif

bool read_mcu(const Mcu& mcu) {
#ifdef __x86_64__
  static const bool bmi2 = cpu::features().bmi2;
  if (bmi2) return read_with_bmi2(mcu);
#endif
  return read_portably(mcu);
}

}  // namespace

void Code::define(const CodeSpecification& specification) {
  symbols_ = specification.symbols;
  for (int length = 1, position = 0; length <= 16; ++length) {
    const int first = end_[length - 1] * 2;
    base_[length] = position - first;
    end_[length] = first + specification.counts[length];
    position += specification.counts[length];
  }
}

Code::Match Code::find(uint64_t bits, int length) const {
  for (; length <= 16; ++length) {
    const int code = static_cast<int>(bits >> (64 - length));
    if (code < end_[length]) return {length, symbols_[code + base_[length]]};
  }
  return {0, 0};
}

void DcTable::build(const CodeSpecification& specification) {
  code.define(specification);
  entries.fill({0, 0});
  code.for_each(kBits, [&](int first, int count, Code::Match match) {
    const Entry entry{static_cast<uint8_t>(match.length + match.symbol),
                      static_cast<uint8_t>(match.symbol)};
    std::fill_n(&entries[first], count, entry);
  });
}

AcTable::Entry AcTable::single(Code::Match match) {
  const int zeros = match.symbol >> 4, size = match.symbol & 15;
  const auto length = static_cast<uint8_t>(match.length + size);
  const int step = size == 0 && zeros != 15 ? kEndOfBlock : zeros + 1;
  return {length, static_cast<uint8_t>(step), static_cast<uint8_t>(size), 1, length, 0};
}

void AcTable::build(const CodeSpecification& specification) {
  code.define(specification);
  entries.fill({0, kLongCode, 0, 1, 0, 0});
  code.for_each(kBits, [&](int first, int count, Code::Match match) {
    const Entry lead = single(match);
    std::fill_n(&entries[first], count, lead);
    const int room = kBits - lead.length;
    if (room < 1 || lead.step == kEndOfBlock) return;
    code.for_each(room, [&](int offset, int run, Code::Match following) {
      Entry pair = single(following);
      pair.length += lead.length;
      pair.step += lead.step;
      pair.lead_step = lead.step;
      pair.lead_length = lead.length;
      for (uint32_t bits = 0; bits < 1U << lead.size; ++bits) {
        pair.lead_value = static_cast<int16_t>(signed_value(bits, lead.size));
        std::fill_n(&entries[first + (bits << room) + offset], run, pair);
      }
    });
  });
}

bool Scan::open(const uint8_t* data, size_t size, int restart_interval) {
  uint8_t* const start = memory_.reserve(size + kPadding);
  uint8_t* to = start;
  ends_.clear();
  ends_with_marker_ = false;
  for (const uint8_t* const end = data + size; data < end && !ends_with_marker_;) {
    const auto* found = static_cast<const uint8_t*>(std::memchr(data, 0xFF, end - data));
    const size_t plain = (found ? found : end) - data;
    std::memcpy(to, data, plain);
    to += plain;
    data += plain;
    while (data < end && *data == 0xFF) ++data;
    if (data == end) break;
    const uint8_t marker = *data++;
    if (marker == 0) {
      *to++ = 0xFF;
    } else if (restart_interval > 0 && (marker & 0xF8) == 0xD0) {
      if ((marker & 7) != ends_.size() % 8) return false;
      ends_.push_back(to - start);
    } else {
      ends_with_marker_ = true;
    }
  }
  ends_.push_back(to - start);
  std::memset(to, 0, kPadding);

  data_ = start;
  restart_interval_ = until_restart_ = restart_interval;
  entries_ = {};
  next_ = interval_ = position_ = 0;
  predictions_.fill(0);
  return true;
}

Scan::Status Scan::decode(size_t number, int16_t (*const* coefficients)[64]) {
  if (next_ < number && entries_.size > 4) jump_towards(number);
  while (next_ < number) {
    if (const Status status = next(nullptr); status != Status::good) return status;
  }
  return next(coefficients);
}

// An entry is the state just after the MCU before it, so a restart that is due is still to come.
void Scan::jump_towards(size_t number) {
  const size_t spacing = std::max(little_endian32(entries_.data), 1U);
  const size_t entry = std::min(number / spacing, (entries_.size - 4) / entry_size());
  const size_t target = entry * spacing;
  if (target <= next_) return;
  const uint8_t* fields = entries_.data + 4 + (entry - 1) * entry_size();
  const size_t interval = restart_interval_ > 0 ? (target - 1) / restart_interval_ : 0;
  if (interval >= ends_.size() || little_endian32(fields) > 8 * ends_[interval]) return;
  next_ = target;
  interval_ = interval;
  until_restart_ =
      restart_interval_ > 0 ? static_cast<int>((interval + 1) * restart_interval_ - target) : 0;
  position_ = little_endian32(fields);
  for (int c = 0; c < components(); ++c) predictions_[c] = little_endian16(fields + 4 + 2 * c);
}

Scan::Status Scan::survey(size_t mcus, size_t budget, std::vector<uint8_t>& table) {
  const size_t room = ends_.back() < UINT32_MAX / 8 ? budget / entry_size() : 0;
  const size_t spacing = std::max<size_t>(mcus / (room + 1) + 1, 2);
  const auto append = [&](size_t value, int bytes) {
    for (int i = 0; i < bytes; ++i) table.push_back(static_cast<uint8_t>(value >> (8 * i)));
  };
  while (next_ < mcus) {
    if (next_ > 0 && next_ % spacing == 0) {
      if (table.empty()) append(spacing, 4);
      append(position_, 4);
      for (int c = 0; c < components(); ++c) append(predictions_[c], 2);
    }
    if (const Status status = next(nullptr); status != Status::good) return status;
  }
  return Status::good;
}

Scan::Status Scan::next(int16_t (*const* coefficients)[64]) {
  ++next_;
  if (restart_interval_ > 0 && until_restart_-- == 0) {
    position_ = 8 * ends_[interval_++];
    if (interval_ == ends_.size()) return Status::out_of_data;
    until_restart_ = restart_interval_ - 1;
    predictions_.fill(0);
  }
  const bool known = read_mcu({*this, data_, position_, predictions_.data(), coefficients});
  if (position_ > 8 * ends_[interval_]) return Status::out_of_data;
  return known ? Status::good : Status::bad_code;
}

}  // namespace batchfeed::jpeg
