#include "jpeg/lanes.h"

#include <utility>

#include "cpu/cpu.h"

#define BATCHFEED_UNROLLED _Pragma("GCC unroll 8")

namespace batchfeed::jpeg {
namespace {

bool rarely(bool condition) { return __builtin_expect(condition, 0); }

template <int kCount>
int skip(const Machine<Skip>* machine, const uint8_t* data, SkipLane* lanes, uint32_t* log) {
  uint64_t bits[kCount], place[kCount];
  BATCHFEED_UNROLLED
  for (int i = 0; i < kCount; ++i) place[i] = lanes[i].place;
  const int stopped = [&] {
    for (;;) {
      BATCHFEED_UNROLLED
      for (int i = 0; i < kCount; ++i) {
        const int position = SkipLane::position_of(place[i]);
        if (rarely(position > lanes[i].pause)) return i;
        bits[i] = bits_at(data, position);
      }
      BATCHFEED_UNROLLED
      for (int turn = 1; turn <= Skip::kPerLoad; ++turn) {
        BATCHFEED_UNROLLED
        for (int i = 0; i < kCount; ++i) {
          const size_t state = static_cast<uint32_t>(place[i]) >> Skip::kStepShift;
          const uint64_t move = machine->table[state][bits[i] >> machine->shift[state]].packed;
          // Each position is written over by the next, unless a block starts there.
          log[place[i] >> 32] = static_cast<uint32_t>(place[i]);
          place[i] += machine->advance[state];
          place[i] += move;
          bits[i] <<= move & 63;
          if (turn == Skip::kPerLoad && rarely((move & 63) == 0)) return i;  // it has stood still
        }
      }
    }
  }();
  BATCHFEED_UNROLLED
  for (int i = 0; i < kCount; ++i) lanes[i].place = place[i];
  return stopped;
}

template <class Value>
void put(uintptr_t address, Value value) {
  std::memcpy(reinterpret_cast<void*>(address), &value, sizeof value);  // NOLINT(*-int-to-ptr)
}

template <int kCount>
int read(const Machine<Read>* machine, const uint8_t* data, ReadLane* lanes) {
  // The lowest set bit of `bits` is a mark, which shows how far they have been shifted.
  uint64_t bits[kCount], state[kCount];
  uintptr_t cursor[kCount];
  BATCHFEED_UNROLLED
  for (int i = 0; i < kCount; ++i) {
    bits[i] = 1;
    state[i] = lanes[i].state;
    cursor[i] = lanes[i].cursor;
  }
  const int stopped = [&] {
    for (;;) {
      BATCHFEED_UNROLLED
      for (int i = 0; i < kCount; ++i) {
        const int64_t position = lanes[i].position += __builtin_ctzll(bits[i]);
        bits[i] = bits_at(data, position) | 1;
        if (rarely(position > lanes[i].pause)) return i;
      }
      // Unrolling the turns too would take more registers than x86 has.
#pragma GCC unroll 1
      for (int turn = 0; turn < Read::kPerLoad; ++turn) {
        BATCHFEED_UNROLLED
        for (int i = 0; i < kCount; ++i) {
          const Read& move = machine->table[state[i]][bits[i] >> machine->shift[state[i]]];
          const uint64_t length = move.length;
          if (rarely(length == 0)) return i;
          cursor[i] += machine->advance[state[i]];
          state[i] = machine->settled[state[i]];
          if (turn == 0 && rarely(cursor[i] + 2 * state[i] >= lanes[i].end)) return i;
          put(cursor[i] + 2 * state[i], move.lead);
          state[i] += move.step;
          put(cursor[i] + 2 * state[i] - 2,
              static_cast<int16_t>((bits[i] >> (-length & 63)) + move.bias));
          bits[i] <<= length;
        }
      }
    }
  }();
  BATCHFEED_UNROLLED
  for (int i = 0; i < kCount; ++i) {
    lanes[i].bits = bits[i];
    lanes[i].state = state[i];
    lanes[i].cursor = cursor[i];
  }
  return stopped;
}

// Calls `work` with `count` as a constant.
template <int kMost, class Work>
int with_count(int count, Work work) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_count<kMost - 1>(count, work);
  }
  return work(std::integral_constant<int, kMost>());
}

}  // namespace

int skip_lanes(const Machine<Skip>& machine, const uint8_t* data, SkipLane* lanes, int count,
               uint32_t* log) {
  const int stopped = with_count<SkipLane::kMost>(count, [&](auto constant) {
    return cpu::with_fast_shifts<skip<constant()>>(&machine, data, lanes, log);
  });
  if (SkipLane& lane = lanes[stopped]; lane.state() % kStatesPerBlock >= kInWord) {
    lane.place -= (kInWord << Skip::kStepShift) + kOnes;
  }
  return stopped;
}

int read_lanes(const Machine<Read>& machine, const uint8_t* data, ReadLane* lanes, int count) {
  const int stopped = with_count<ReadLane::kMost>(count, [&](auto constant) {
    return cpu::with_fast_shifts<read<constant()>>(&machine, data, lanes);
  });
  for (int i = 0; i < count; ++i) lanes[i].position += __builtin_ctzll(lanes[i].bits);
  if (ReadLane& lane = lanes[stopped]; lane.state % kStatesPerBlock >= kInWord) {
    lane.state -= kInWord;
    lane.position -= kOnes;
  }
  return stopped;
}

}  // namespace batchfeed::jpeg
