// Drives the pool as a loader does, for ThreadSanitizer: `tools/sanitized threads` runs it.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>

#include "base/errors.h"
#include "cache/pixel_cache.h"
#include "pool/pool.h"
#include "render/program.h"

using namespace batchfeed;

namespace {

void check(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", claim);
  std::abort();
}

// Runs `step(number)` on several threads at once, as a loader's prefetching does.
template <class Step>
void side_by_side(int steps, Step step) {
  std::vector<std::thread> threads;
  for (int number = 0; number < steps; ++number) threads.emplace_back(step, number);
  for (std::thread& thread : threads) thread.join();
}

void each_row_runs_once_and_faults_come_in_order() {
  const auto pool = std::make_shared<Pool>(4);
  side_by_side(4, [&](int number) {
    for (size_t rows = 0; rows < 3000; rows += 1 + rows / 8) {
      Lane lane(pool, number);
      std::vector<int> runs(rows);
      const Phase phase = rows % 2 == 0 ? Phase::read : Phase::render;
      const std::vector<Fault> faults = lane.run(phase, rows, [&](size_t row) {
        ++runs[row];
        if (row % 100 == 0) throw BadSample("bad");
      });
      check(runs == std::vector<int>(rows, 1), "each row runs once");
      check(faults.size() == (rows + 99) / 100, "each fault is reported");
      for (size_t i = 0; i < faults.size(); ++i) check(faults[i].row == 100 * i, "in order");
    }
  });
}

void a_failure_reaches_the_caller() {
  Lane lane(std::make_shared<Pool>(4), 0);
  try {
    lane.run(Phase::render, 500, [](size_t row) { require(row % 7 != 3, "failed"); });
  } catch (const std::invalid_argument&) {
    return;
  }
  check(false, "a failure is thrown");
}

// One thread stops the others' lanes while they are at work. They end only if that succeeds.
void running_lanes_can_be_stopped(bool by_closing) {
  constexpr int kSteps = 3;
  const auto pool = std::make_shared<Pool>(3);
  Lane lanes[kSteps] = {{pool, 0}, {pool, 1}, {pool, 2}};
  std::atomic<int> done{0};
  side_by_side(kSteps + 1, [&](int number) {
    if (number == kSteps) {
      while (done < 100) std::this_thread::yield();
      if (by_closing) return pool->close();
      for (Lane& lane : lanes) lane.cancel();
      return;
    }
    try {
      while (true) lanes[number].run(Phase::render, 64, [&](size_t) { ++done; });
    } catch (const Cancelled&) {
      return;
    }
  });
}

void rendering_through_one_cache_equals_rendering_alone(const std::vector<std::string>& files) {
  constexpr int kSide = 24;
  std::vector<Picture> pictures(8 * files.size());
  for (size_t row = 0; row < pictures.size(); ++row) {
    const std::string& file = files[row % files.size()];
    pictures[row].bytes = {nullptr, reinterpret_cast<const uint8_t*>(file.data()), file.size()};
    pictures[row].decoding = {Mode::rgb, true, 1 << 24};
    pictures[row].probe();
  }
  const double resize[] = {kSide, kSide, 1, 1, 0}, noise[] = {0, 0.1, 1, 0.5};
  const auto render = [&](Lane lane, PixelCache* cache) {
    Program program;
    program.instructions = {{operation_named("resize", 5), resize, 5, 0, nullptr},
                            {operation_named("noise", 4), noise, 4, 0, nullptr}};
    program.caches.cache = cache;
    const Shape shape{kSide, kSide, 3};
    std::vector<uint8_t> batch(pictures.size() * shape.bytes());
    const auto faults = lane.run(Phase::render, pictures.size(), [&](size_t row) {
      lane.decode_time += program.run(pictures, row, {{shape, &batch[row * shape.bytes()]}, 1});
    });
    check(faults.empty(), "the pictures are sound");
    return batch;
  };
  // The threads go first, so that they meet the tables that are made on first use.
  const auto pool = std::make_shared<Pool>(4);
  PixelCache cache(30'000);  // too small for all
  std::vector<uint8_t> batches[3];
  side_by_side(3, [&](int number) { batches[number] = render({pool, number}, &cache); });
  const std::vector<uint8_t> alone = render({nullptr, 0}, nullptr);
  for (const auto& batch : batches) check(batch == alone, "threads change no byte");
  check(cache.hits > 0, "the cache is used");
}

}  // namespace

// The arguments are JPEG and PNG files.
int main(int count, char** arguments) {
  std::vector<std::string> files;
  for (int i = 1; i < count; ++i) {
    std::ifstream file(arguments[i], std::ios::binary);
    files.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  rendering_through_one_cache_equals_rendering_alone(files);
  each_row_runs_once_and_faults_come_in_order();
  a_failure_reaches_the_caller();
  for (int round = 0; round < 50; ++round) running_lanes_can_be_stopped(round % 2 == 0);
  std::puts("No data race was found.");
}
