// The loop filter (RFC 6386, section 15), on eight places along an edge at a time.
#include "cpu/cpu.h"
#include "webp/macroblock.h"
#include "webp/vectors.h"

namespace batchfeed::webp {
namespace {

// `v` runs across the edge, which lies between v[3] and v[4]. An outer edge is a macroblock's own.
void filter(I16 (&v)[8], const Smoothing& limits, bool outer) {
  const auto gap = [&](int i, int j) { return larger(v[i] - v[j], v[j] - v[i]); };
  const auto byte = [](I16 values) { return clamped<-128, 127>(values); };
  // Moves the samples at `distance` from the edge towards each other.
  const auto move = [&](int distance, I16 before, I16 after) {
    v[3 - distance] = clamped<0, 255>(v[3 - distance] + before);
    v[4 + distance] = clamped<0, 255>(v[4 + distance] - after);
  };

  I16 spared = gap(3, 4) * 2 + (gap(2, 5) >> 1) > static_cast<int16_t>(limits.across + 4 * outer);
  I16 busy = ~I16{};
  if (!limits.simple) {
    const I16 near = larger(gap(2, 3), gap(4, 5));
    const I16 far = larger(larger(gap(0, 1), gap(1, 2)), larger(gap(5, 6), gap(6, 7)));
    spared |= larger(near, far) > limits.beside;
    busy = near > limits.calm;
  }
  const I16 slope = byte(v[2] - v[5]);
  const I16 step = byte((outer ? slope : slope & busy) + (v[4] - v[3]) * 3) & ~spared;
  const I16 before = byte(step + 3) >> 3, after = byte(step + 4) >> 3;
  if (outer) {
    const auto share = [&](int16_t weight) { return ((step & ~busy) * weight + 63) >> 7; };
    move(0, (before & busy) + share(27), (after & busy) + share(27));
    move(1, share(18), share(18));
    move(2, share(9), share(9));
  } else {
    const I16 half = (after + 1) >> 1 & ~busy;
    move(0, before, after);
    move(1, half, half);
  }
}

// The edge to the left of `at` if it is upright, or else the one above it.
template <bool kUpright, bool kOuter>
void filter_edge(Samples at, const Smoothing& limits) {
  const Samples corner = kUpright ? at.at(0, -4) : at.at(-4, 0);
  I16 lines[8];
  for (int i = 0; i < 8; ++i) lines[i] = load(corner.row(i));
  if (kUpright) transpose(lines);
  filter(lines, limits, kOuter);
  if (kUpright) transpose(lines);
  for (int i = 0; i < 8; ++i) store(corner.row(i), lines[i]);
}

// Each edge builds on the one before it, so those of different strips take turns.
template <bool kUpright>
void filter_edges(const Smoothing limits, const Place place) {
  const auto& [luma, u, v] = place.planes;
  const Samples strips[4] = {luma, kUpright ? luma.at(8, 0) : luma.at(0, 8), u, v};
  const int count = limits.simple ? 2 : 4;
  if (kUpright ? place.has_left : place.has_above) {
    for (int i = 0; i < count; ++i) filter_edge<kUpright, true>(strips[i], limits);
  }
  for (int offset = 4; offset < 16 && limits.inner_edges; offset += 4) {
    for (int i = 0; i < (offset < 8 ? count : 2); ++i) {
      filter_edge<kUpright, false>(kUpright ? strips[i].at(0, offset) : strips[i].at(offset, 0),
                                   limits);
    }
  }
}

void filter_macroblock(const Smoothing* limits, const Place* place) {
  filter_edges<true>(*limits, *place);
  filter_edges<false>(*limits, *place);
}

}  // namespace

void smooth(const Smoothing& smoothing, const Place& place) {
  if (smoothing.across > 0) cpu::vectorised<filter_macroblock>(&smoothing, &place);
}

}  // namespace batchfeed::webp
