// Prediction and the inverse transforms (RFC 6386, sections 12 and 14).
#include <algorithm>

#include "cpu/cpu.h"
#include "webp/macroblock.h"
#include "webp/vectors.h"

namespace batchfeed::webp {
namespace {

// A block's coefficients as rows, from the form in which they were read.
void dequantise(const int16_t* block, Step step, I32 (&rows)[4]) {
  for (int y = 0; y < 4; y += 2) {
    const U16 read = load<U16>(block + 4 * y), sign = U16(I16(read) >> 15);
    U16 steps = U16{} + static_cast<uint16_t>(step.other);
    if (y == 0) steps[0] = static_cast<uint16_t>(step.first);
    const I16 values = I16((((read & 0x7FFF) ^ sign) - sign) * steps);
    I16 doubled[2];  // each value in both halves of 32 bits
    zip(values, values, doubled);
    for (int i = 0; i < 2; ++i) rows[y + i] = I32(doubled[i]) >> 16;
  }
}

// Writes the lower 16 bits of 4x4 values, row by row.
void store_columns(const I32 (&columns)[4], int16_t* to) {
  constexpr int kLow = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 1 : 0;
  const auto pairs = [&](int x) {
    return I32(U32(columns[x + 1 - kLow]) << 16 | (U32(columns[x + kLow]) & 0xFFFF));
  };
  I32 rows[2];
  zip(pairs(0), pairs(2), rows);
  std::memcpy(to, rows, sizeof rows);
}

// The Walsh-Hadamard transform gives each luma block its first coefficient.
void inverse_wht(const int16_t* block, Step step, int16_t* means) {
  const auto pass = [](I32(&v)[4]) {
    const I32 outer = v[0] + v[3], inner = v[1] + v[2], far = v[0] - v[3], near = v[1] - v[2];
    v[0] = outer + inner;
    v[1] = far + near;
    v[2] = outer - inner;
    v[3] = far - near;
  };
  I32 lines[4];
  dequantise(block, step, lines);
  pass(lines);
  transpose(lines);
  pass(lines);
  for (I32& column : lines) column = (column + 3) >> 3;
  store_columns(lines, means);
}

// Turns a block's coefficients into its residue, in place. `mean` adds to the first.
void inverse_dct(int16_t* block, Step step, int mean) {
  const auto pass = [](I32(&v)[4]) {
    // Both are times the root of 2, for an angle of 22.5 degrees. Only damaged data wraps around.
    const auto sine = [](I32 x) { return I32(U32(x) * 35468) >> 16; };
    const auto cosine = [](I32 x) { return x + (I32(U32(x) * 20091) >> 16); };
    const I32 sum = v[0] + v[2], difference = v[0] - v[2];
    const I32 outer = cosine(v[1]) + sine(v[3]), inner = sine(v[1]) - cosine(v[3]);
    v[0] = sum + outer;
    v[1] = difference + inner;
    v[2] = difference - inner;
    v[3] = sum - outer;
  };
  I32 lines[4];
  dequantise(block, step, lines);
  pass(lines);
  transpose(lines);
  lines[0] += mean + 4;
  pass(lines);
  for (I32& column : lines) column = clamped<-255, 255>(column >> 3);
  store_columns(lines, block);
}

// 4x4 samples, two rows to a vector.
struct Block {
  I16 upper, lower;
};

void put(Block predicted, const int16_t* residue, Samples to) {
  const I64 upper = I64(clamped<0, 255>(predicted.upper + load(residue)));
  const I64 lower = I64(clamped<0, 255>(predicted.lower + load(residue + 8)));
  for (int y = 0; y < 4; ++y) store<int64_t>(to.row(y), (y < 2 ? upper : lower)[y % 2]);
}

// `beyond` are the four samples that continue the row above.
Block predict_block(Prediction prediction, Samples at, const int16_t* beyond) {
  // The border runs up the left side (1 to 4), through the corner (5) and along the top (6 to 13).
  // Its ends repeat.
  const auto border = [&](int i) -> int16_t {
    if (i < 5) return at.row(std::min(4 - i, 3))[-1];
    return i < 10 ? at.row(-1)[i - 6] : beyond[std::min(i - 10, 3)];
  };
  // The border smoothed at a sample, and halfway to the next.
  const auto s = [&](int i) -> int16_t {
    return (border(i - 1) + 2 * border(i) + border(i + 1) + 2) >> 2;
  };
  const auto h = [&](int i) -> int16_t { return (border(i) + border(i + 1) + 1) >> 1; };
  const auto each = [](auto f) -> Block {
    return {I16{f(0, 0), f(0, 1), f(0, 2), f(0, 3), f(1, 0), f(1, 1), f(1, 2), f(1, 3)},
            I16{f(2, 0), f(2, 1), f(2, 2), f(2, 3), f(3, 0), f(3, 1), f(3, 2), f(3, 3)}};
  };
  switch (prediction) {
    case Prediction::mean: {
      int sum = 4;
      for (int i = 0; i < 4; ++i) sum += border(1 + i) + border(6 + i);
      return each([&](int, int) { return static_cast<int16_t>(sum >> 3); });
    }
    case Prediction::gradient: {
      const Block left = each([&](int y, int) { return border(4 - y); });
      const I16 rise = each([&](int, int x) { return border(6 + x); }).upper - border(5);
      return {clamped<0, 255>(left.upper + rise), clamped<0, 255>(left.lower + rise)};
    }
    case Prediction::vertical: return each([&](int, int x) { return s(6 + x); });
    case Prediction::horizontal: return each([&](int y, int) { return s(4 - y); });
    case Prediction::down_right: return each([&](int y, int x) { return s(5 + x - y); });
    case Prediction::down_left: return each([&](int y, int x) { return s(7 + x + y); });
    case Prediction::vertical_right:
      return {I16{h(5), h(6), h(7), h(8), s(5), s(6), s(7), s(8)},
              I16{s(4), h(5), h(6), h(7), s(3), s(5), s(6), s(7)}};
    case Prediction::vertical_left:
      return {I16{h(6), h(7), h(8), h(9), s(7), s(8), s(9), s(10)},
              I16{h(7), h(8), h(9), s(11), s(8), s(9), s(10), s(12)}};
    case Prediction::horizontal_down:
      return {I16{h(4), s(5), s(6), s(7), h(3), s(4), h(4), s(5)},
              I16{h(2), s(3), h(3), s(4), h(1), s(2), h(2), s(3)}};
    default:
      return {I16{h(3), s(3), h(2), s(2), h(2), s(2), h(1), s(1)},
              I16{h(1), s(1), h(0), h(0), h(0), h(0), h(0), h(0)}};
  }
}

// All of a macroblock's samples in one plane, under one prediction.
template <int kSide>
void reconstruct_square(Prediction prediction, const int16_t (*residue)[16], Samples at,
                        const Place& place) {
  const bool from_above = prediction == Prediction::vertical || prediction == Prediction::gradient;
  const bool from_left = prediction == Prediction::horizontal || prediction == Prediction::gradient;
  int base = prediction == Prediction::gradient ? -at.row(-1)[-1] : 0;
  if (prediction == Prediction::mean) {
    int above = 0, left = 0;
    for (int i = 0; i < kSide; ++i) {
      above += at.row(-1)[i];
      left += at.row(i)[-1];
    }
    const int sum = (place.has_above ? above : left) + (place.has_left ? left : above);
    base = place.has_above || place.has_left ? (sum + kSide) / (2 * kSide) : 128;
  }
  for (int x = 0; x < kSide; x += 8) {
    const I16 columns = (from_above ? load(at.row(-1) + x) : I16{}) + static_cast<int16_t>(base);
    for (int y = 0; y < kSide; ++y) {
      const int16_t left = from_left ? at.row(y)[-1] : 0;
      const int16_t* part = residue[y / 4 * (kSide / 4) + x / 4] + y % 4 * 4;
      const I16 added = I16(I64{load<int64_t>(part), load<int64_t>(part + 16)});
      store(at.row(y) + x, clamped<0, 255>(clamped<0, 255>(columns + left) + added));
    }
  }
}

bool reconstruct_planes(Macroblock* block, const Place* place) {
  const Steps steps = *block->steps;
  int16_t means[Macroblock::kMeans] = {};
  uint32_t coded = block->with_tokens;
  if (coded >> Macroblock::kMeans != 0) {
    inverse_wht(block->coefficients[Macroblock::kMeans], steps.means, means);
    coded -= 1U << Macroblock::kMeans;
    for (int i = 0; i < 16; ++i) coded |= (means[i] != 0) << i;
  }
  const auto transform = [&](uint32_t blocks, Step step) {
    for (; blocks != 0; blocks &= blocks - 1) {
      const int i = __builtin_ctz(blocks);
      inverse_dct(block->coefficients[i], step, means[i]);
    }
  };
  transform(coded & 0xFFFF, steps.luma);
  transform(coded & ~0xFFFFU, steps.chroma);

  const Samples luma = place->planes[0];
  if (block->split) {
    for (int i = 0; i < 16; ++i) {
      const Samples at = luma.at(i / 4 * 4, i % 4 * 4);
      // The macroblock to the right is yet to come, so the last column looks above that.
      const int16_t* beyond = i % 4 < 3 ? at.row(-1) + 4 : luma.row(-1) + 16;
      put(predict_block(block->luma[i], at, beyond), block->coefficients[i], at);
    }
  } else {
    reconstruct_square<16>(block->luma[0], block->coefficients, luma, *place);
  }
  for (int i = 0; i < 2; ++i) {
    reconstruct_square<8>(block->chroma, &block->coefficients[Macroblock::kChroma + 4 * i],
                          place->planes[1 + i], *place);
  }
  return coded != 0;
}

}  // namespace

bool reconstruct(Macroblock& block, const Place& place) {
  return cpu::vectorised<reconstruct_planes>(&block, &place);
}

}  // namespace batchfeed::webp
