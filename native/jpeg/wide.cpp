#include "jpeg/wide.h"

#include "kernels/vectors.h"

namespace batchfeed::jpeg {

void WideCodes::build(const Frame& frame, const std::array<Code, 2>* const* codes) {
  const int count = frame.component_count > 1 ? 4 : 2;
  const auto words = [&](int code) -> const auto& { return (*codes[code / 2])[code % 2].words; };
  const auto ones_of = [](const Code::Word& word) {
    return __builtin_clz(~(uint32_t{word.bits} << (32 - word.length)));
  };
  std::array<uint32_t, 4 * kGroups> present{};  // a bit for each length in a group
  for (int code = 0; code < count; ++code) {
    for (const Code::Word& word : words(code))
      present[code * kGroups + ones_of(word)] |= 1U << word.length;
  }

  // The longest words are left out until the rest fit, those of the chromas first.
  std::array<int, 4 * kGroups> widths{};
  for (int longest = 20, used = kEntries + 1; used > kEntries; --longest) {
    used = 1;  // the first entry serves all empty groups
    for (int group = 0; group < count * kGroups; ++group) {
      const int ones = group % kGroups;
      const uint32_t kept = present[group] % (2U << (longest - (group < 2 * kGroups ? 0 : 4)));
      const int width = widths[group] = kept ? 31 - __builtin_clz(kept) : ones + 1;
      const int size = 1 << (width - ones - 1), first = kept ? used : 0;
      groups[group] = static_cast<uint16_t>((first - size) * 256 + 16 - width);
      if (kept) used += size;
      if (!kept) widths[group] = 0;
    }
  }

  lengths.fill(kLeftOut);
  for (int code = 0; code < count; ++code) {
    for (const Code::Word& word : words(code)) {
      const int group = code * kGroups + ones_of(word), spare = widths[group] - word.length;
      if (spare < 0) continue;
      const int inverted = ((1 << word.length) - 1 - word.bits) << spare;
      const int first = ((groups[group] >> 8) + inverted) % kEntries;
      const bool ends = word.step == kEndOfBlock;
      std::fill_n(&lengths[first], 1 << spare, word.length + word.size + (ends ? kEnds : 0));
      std::fill_n(&symbols[first], 1 << spare, 16 * word.size + (ends ? 0 : word.step - 1));
    }
  }
  for (int i = 0, block = 0; i < 32; ++i, block = block + 1 < frame.blocks() ? block + 1 : 0) {
    const int component = frame.component_of(block), first = component > 0 ? 2 * kGroups : 0;
    dc[i] = next_dc[(i + 31) % 32] = static_cast<uint16_t>(first | kLumaDc << component);
    ac[i] = static_cast<uint16_t>(first + kGroups);
  }
}

}  // namespace batchfeed::jpeg

#ifdef __x86_64__

// GCC 12 warns of the vectors that its own header leaves undefined on purpose.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

BATCHFEED_TARGET_BEGIN("avx512f,avx512bw,avx512cd,avx512vl,avx512dq,avx512vbmi,avx512vbmi2")

namespace batchfeed::jpeg {
namespace {

constexpr int kWidth = 64, kSteps = WideLanes::kSteps;
BATCHFEED_VECTOR_TYPES
using Raw = __m512i;

constexpr int kWindowBits = 128 - 7;
constexpr int kOr = 0xFE, kChoice = 0xCA;  // of three operands: a | b | c, and a ? b : c

// The low halves of `even` and the high halves of `odd`.
BATCHFEED_INLINE U16 merged(U32 even, U32 odd) {
  return U16(_mm512_mask_blend_epi16(0xAAAA'AAAA, Raw(even), Raw(odd)));
}

BATCHFEED_INLINE U16 word_from(const std::array<uint16_t, 32>& table, U16 index) {
  return U16(_mm512_permutexvar_epi16(Raw(index), load<Raw>(&table)));
}

// The high bytes of the index and of the result mean nothing.
BATCHFEED_INLINE U16 byte_from(const std::array<uint8_t, 256>& table, U16 index) {
  const Raw low = _mm512_permutex2var_epi8(load<Raw>(&table[0]), Raw(index), load<Raw>(&table[64]));
  const Raw high =
      _mm512_permutex2var_epi8(load<Raw>(&table[128]), Raw(index), load<Raw>(&table[192]));
  return U16(_mm512_mask_blend_epi8(_mm512_movepi8_mask(Raw(index)), low, high));
}

// Of 4 by 4 numbers, in each 128 bits.
BATCHFEED_INLINE void transpose(Raw* rows) {
  const Raw a = _mm512_unpacklo_epi32(rows[0], rows[1]),
            b = _mm512_unpackhi_epi32(rows[0], rows[1]);
  const Raw c = _mm512_unpacklo_epi32(rows[2], rows[3]),
            d = _mm512_unpackhi_epi32(rows[2], rows[3]);
  rows[0] = _mm512_unpacklo_epi64(a, c);
  rows[1] = _mm512_unpackhi_epi64(a, c);
  rows[2] = _mm512_unpacklo_epi64(b, d);
  rows[3] = _mm512_unpackhi_epi64(b, d);
}

// The next kWindowBits of 16 lanes, inverted, so that leading ones can be counted.
class Window {
 public:
  BATCHFEED_INLINE Window(const uint8_t* data, const std::array<uint32_t, 16>& positions) {
    static constexpr auto kSwap = pattern_of<kWidth>([](int i) { return i ^ 3; });
    BATCHFEED_UNROLLED
    for (int i = 0; i < 4; ++i) {
      Raw bytes = _mm512_castsi128_si512(load<__m128i>(data + positions[i] / 8));
      bytes = _mm512_inserti32x4(bytes, load<__m128i>(data + positions[i + 4] / 8), 1);
      bytes = _mm512_inserti32x4(bytes, load<__m128i>(data + positions[i + 8] / 8), 2);
      bytes = _mm512_inserti32x4(bytes, load<__m128i>(data + positions[i + 12] / 8), 3);
      parts_[i] = ~_mm512_shuffle_epi8(bytes, load<Raw>(&kSwap));
    }
    transpose(parts_);
    drop(load<U32>(&positions) % 8);
  }

  BATCHFEED_INLINE U32 top() const { return U32(parts_[0]); }
  BATCHFEED_INLINE U32 ones() const { return U32(_mm512_lzcnt_epi32(parts_[0])); }

  // Only five bits of `lengths` count. The result ends with the bits that were dropped.
  BATCHFEED_INLINE U32 drop(U32 lengths) {
    const Raw dropped = _mm512_rolv_epi32(parts_[0], Raw(lengths));
    BATCHFEED_UNROLLED
    for (int i = 0; i < 3; ++i)
      parts_[i] = _mm512_shldv_epi32(parts_[i], parts_[i + 1], Raw(lengths));
    parts_[3] = _mm512_rolv_epi32(parts_[3], Raw(lengths));
    return U32(dropped);
  }

 private:
  Raw parts_[4];
};

// Gives each lane its tokens, from vectors that each have a step of 16 lanes.
BATCHFEED_INLINE void deal(Raw (&steps)[kSteps], Token** tokens, const uint16_t* counts) {
  BATCHFEED_UNROLLED
  for (int i = 0; i < kSteps; i += 4) transpose(steps + i);
  BATCHFEED_UNROLLED
  for (int i = 0; i < 4; ++i) {
    const Raw a = _mm512_shuffle_i32x4(steps[i], steps[i + 4], 0x44);
    const Raw b = _mm512_shuffle_i32x4(steps[i], steps[i + 4], 0xEE);
    const Raw c = _mm512_shuffle_i32x4(steps[i + 8], steps[i + 12], 0x44);
    const Raw d = _mm512_shuffle_i32x4(steps[i + 8], steps[i + 12], 0xEE);
    const Raw own[4] = {_mm512_shuffle_i32x4(a, c, 0x88), _mm512_shuffle_i32x4(a, c, 0xDD),
                        _mm512_shuffle_i32x4(b, d, 0x88), _mm512_shuffle_i32x4(b, d, 0xDD)};
    BATCHFEED_UNROLLED
    for (int j = 0; j < 4; ++j) {
      const int lane = 8 * j + i;
      store(std::exchange(tokens[lane], tokens[lane] + counts[lane]), own[j]);
    }
  }
}

// A lane that cannot take a step goes on through nonsense, but is no longer `live`, and only live
// steps count. That keeps all checks out of the chain from one symbol to the next.
template <bool kReads>
BATCHFEED_INLINE WideLanes::Set round(const WideCodes& codes, const uint8_t* data,
                                      WideLanes& lanes) {
  static constexpr std::array<uint16_t, 32> kMasks = [] {
    std::array<uint16_t, 32> masks{};
    for (int i = 0; i < 32; ++i) masks[i] = static_cast<uint16_t>((1 << i % 16) - 1);
    return masks;
  }();
  Window even(data, lanes.positions[0]), odd(data, lanes.positions[1]);
  U32 left[2];
  for (int i = 0; i < 2; ++i) {
    const U32 position = load<U32>(&lanes.positions[i]), limit = load<U32>(&lanes.limits[i]);
    const U32 bits = limit > position ? limit - position : 0, most = U32{} + kWindowBits + !kReads;
    left[i] = bits < most ? bits : most;
  }
  const Raw room = Raw(left[0] | left[1] << 16), end = load<Raw>(&lanes.ends);
  U16 slot = load<U16>(&lanes.slots), used{};
  const U16 earlier = slot / kCoefficients / 12 * 12;  // blocks; all sizes of MCU divide 12
  U16 code = slot % kCoefficients == 0 ? word_from(codes.dc, slot / kCoefficients - earlier)
                                       : word_from(codes.ac, slot / kCoefficients - earlier);
  Raw last_slot = Raw(slot), last_used{}, count{}, sums[kMaxComponents], tokens[2][kSteps];
  for (int c = 0; c < kMaxComponents; ++c) sums[c] = load<Raw>(&lanes.sums[c]);
  __mmask32 live = ~0U;

  for (int step = 0; step < kSteps; ++step) {
    const U16 top = merged(even.top() >> 16, odd.top());
    const U16 index =
        U16(_mm512_ternarylogic_epi32(Raw(even.ones()), Raw(odd.ones() << 16), Raw(code), kOr));
    const Raw group = _mm512_permutex2var_epi16(load<Raw>(&codes.groups[0]), Raw(index),
                                                load<Raw>(&codes.groups[32]));
    const U16 entry = U16(_mm512_shrdv_epi16(Raw(top), Raw{}, group)) + (U16(group) >> 8);
    const U16 length = byte_from(codes.lengths, entry), symbol = byte_from(codes.symbols, entry);
    const U16 bits = merged(even.drop(U32(length)), odd.drop(U32(length) >> 16) << 16);

    live = kReads ? _mm512_mask_cmplt_epu16_mask(live, Raw(slot), end)
                  : _mm512_mask_cmplt_epu16_mask(live, Raw(used), room);
    used += length & uint16_t{0xFF - WideCodes::kEnds};
    live = _mm512_mask_cmple_epu16_mask(live, Raw(used), kReads ? room : Raw(U16{} + kWindowBits));
    live = _mm512_mask_test_epi16_mask(live, Raw(top), Raw(top));  // 16 ones are no word

    const U16 mask = word_from(kMasks, symbol >> 4), plain = ~bits & mask, inverted = bits & mask;
    const U16 value = plain > inverted ? plain : -inverted;
    BATCHFEED_UNROLLED
    for (int c = 0; c < (kReads ? 0 : kMaxComponents); ++c) {
      const Raw flag = _mm512_set1_epi16(static_cast<int16_t>(WideCodes::kLumaDc << c));
      const __mmask32 is_dc = _mm512_mask_test_epi16_mask(live, Raw(code), flag);
      sums[c] = _mm512_mask_add_epi16(sums[c], is_dc, sums[c], Raw(value));
    }

    // As in libjpeg, a value beyond the block goes to its last coefficient.
    const U16 zeros = (symbol & 15) | (length & WideCodes::kEnds), most = ~slot % kCoefficients;
    const U16 block = slot / kCoefficients - earlier;
    const I16 goes_on = I16(zeros - most) >> 15;  // sooner there than a mask register
    code = U16(_mm512_ternarylogic_epi32(Raw(goes_on), Raw(word_from(codes.ac, block)),
                                         Raw(word_from(codes.next_dc, block)), kChoice));
    slot += zeros < most ? zeros : most;
    if (kReads) {
      tokens[0][step] = _mm512_unpacklo_epi16(Raw(slot), Raw(value));
      tokens[1][step] = _mm512_unpackhi_epi16(Raw(slot), Raw(value));
      count = _mm512_mask_add_epi16(count, live, count, _mm512_set1_epi16(1));
    }
    slot += 1;
    last_slot = _mm512_mask_mov_epi16(last_slot, live, Raw(slot));
    last_used = _mm512_mask_mov_epi16(last_used, live, Raw(used));
  }

  store(&lanes.positions[0], load<U32>(&lanes.positions[0]) + (U32(last_used) & 0xFFFF));
  store(&lanes.positions[1], load<U32>(&lanes.positions[1]) + (U32(last_used) >> 16));
  store(&lanes.slots, last_slot);
  const __mmask32 stuck = _mm512_testn_epi16_mask(last_used, last_used);
  if (!kReads) {
    for (int c = 0; c < kMaxComponents; ++c) store(&lanes.sums[c], sums[c]);
    return stuck | _mm512_cmpge_epu16_mask(last_used, room);
  }
  uint16_t counts[WideLanes::kCount];
  store(counts, count);
  deal(tokens[0], &lanes.tokens[0], counts);
  deal(tokens[1], &lanes.tokens[4], counts + 4);
  return stuck | _mm512_cmpge_epu16_mask(last_slot, end);
}

WideLanes::Set walk(const WideCodes& codes, const uint8_t* data, WideLanes& lanes) {
  return round<false>(codes, data, lanes);
}

WideLanes::Set read(const WideCodes& codes, const uint8_t* data, WideLanes& lanes) {
  return round<true>(codes, data, lanes);
}

}  // namespace
}  // namespace batchfeed::jpeg

BATCHFEED_TARGET_END

namespace batchfeed::jpeg {

WideLanes::Set walk_round(const WideCodes& codes, const uint8_t* data, WideLanes& lanes) {
  return walk(codes, data, lanes);
}

WideLanes::Set read_round(const WideCodes& codes, const uint8_t* data, WideLanes& lanes) {
  return read(codes, data, lanes);
}

}  // namespace batchfeed::jpeg

#endif
