#include "jpeg/lanes.h"

#include <utility>

#include "cpu/cpu.h"

#define BATCHFEED_UNROLLED _Pragma("GCC unroll 8")

namespace batchfeed::jpeg {
namespace {

bool rarely(bool condition) { return __builtin_expect(condition, 0); }

template <int kCount>
int skip(const Machine<Skip>* machine, const uint8_t* data, SkipLane* lanes, uint32_t* log) {
  // x86 has registers for three numbers a lane, so `place` holds both `logged` and `position`.
  uint64_t bits[kCount], place[kCount], state[kCount];
  BATCHFEED_UNROLLED
  for (int i = 0; i < kCount; ++i) {
    place[i] = uint64_t{lanes[i].logged} << 32 | lanes[i].position;
    state[i] = lanes[i].state;
  }
  const int stopped = [&] {
    for (;;) {
      BATCHFEED_UNROLLED
      for (int i = 0; i < kCount; ++i) {
        const auto position = static_cast<uint32_t>(place[i]);
        if (rarely(position + kRoundBits > lanes[i].limit)) return i;
        bits[i] = bits_at(data, position);
      }
      BATCHFEED_UNROLLED
      for (int turn = 0; turn < kMovesPerLoad; ++turn) {
        BATCHFEED_UNROLLED
        for (int i = 0; i < kCount; ++i) {
          const Skip& move = machine->table[state[i]][bits[i] >> machine->shift[state[i]]];
          const uint64_t length = move.length, step = move.step;
          if (rarely(length == 0)) return i;
          // Each position is written over by the next, unless a block starts there.
          log[place[i] >> 32] = static_cast<uint32_t>(place[i]);
          place[i] += machine->advance[state[i]] + length;
          state[i] = machine->settled[state[i]] + step;
          bits[i] <<= length;
        }
      }
    }
  }();
  BATCHFEED_UNROLLED
  for (int i = 0; i < kCount; ++i) {
    lanes[i].position = static_cast<uint32_t>(place[i]);
    lanes[i].logged = static_cast<uint32_t>(place[i] >> 32);
    lanes[i].state = static_cast<uint32_t>(state[i]);
  }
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
      for (int turn = 0; turn < kMovesPerLoad; ++turn) {
        BATCHFEED_UNROLLED
        for (int i = 0; i < kCount; ++i) {
          const uintptr_t base = cursor[i] + machine->advance[state[i]];
          const uint64_t settled = machine->settled[state[i]];
          if (turn == 0) {
            const uint32_t position = lanes[i].position += __builtin_ctzll(bits[i]);
            bits[i] = bits_at(data, position) | 1;
            if (rarely(position + kRoundBits > lanes[i].limit)) return i;
            if (rarely(base + 2 * settled >= lanes[i].end)) return i;
          }
          const Read& move = machine->table[state[i]][bits[i] >> machine->shift[state[i]]];
          const uint64_t length = move.length;
          if (rarely(length == 0)) return i;
          cursor[i] = base;
          state[i] = settled + move.step;
          const auto value = static_cast<int16_t>((bits[i] >> (-length & 63)) + move.bias);
          put(base + 2 * settled, move.lead);
          put(base + 2 * state[i] - 2, value);
          bits[i] <<= length;
        }
      }
    }
  }();
  BATCHFEED_UNROLLED
  for (int i = 0; i < kCount; ++i) {
    lanes[i].position += __builtin_ctzll(bits[i]);
    lanes[i].state = static_cast<uint32_t>(state[i]);
    lanes[i].cursor = cursor[i];
  }
  return stopped;
}

// Calls `work` with `count` as a constant.
template <int kMost = kLanes, class Work>
int with_count(int count, Work work) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_count<kMost - 1>(count, work);
  }
  return work(std::integral_constant<int, kMost>());
}

}  // namespace

int skip_lanes(const Machine<Skip>& machine, const uint8_t* data, SkipLane* lanes, int count,
               uint32_t* log) {
  return with_count(count, [&](auto constant) {
    return cpu::with_fast_shifts<skip<constant()>>(&machine, data, lanes, log);
  });
}

int read_lanes(const Machine<Read>& machine, const uint8_t* data, ReadLane* lanes, int count) {
  return with_count(count, [&](auto constant) {
    return cpu::with_fast_shifts<read<constant()>>(&machine, data, lanes);
  });
}

}  // namespace batchfeed::jpeg
