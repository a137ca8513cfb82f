// The worker threads that all steps of one loader share.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace batchfeed {

// Why one row failed.
struct Fault {
  size_t row;
  std::string cause;
  int error_number;
};

// Reads go before all renders, so that the next step is planned while this one is rendered.
enum class Phase : uint8_t { read, render };

using RowTask = std::function<void(size_t row)>;

inline int64_t nanoseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(now).count();
}

struct Job;

class Pool {
 public:
  explicit Pool(int threads);
  ~Pool() { close(); }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // Cancels the rows that have not begun, and joins the threads.
  void close();

 private:
  friend class Lane;
  void submit_and_wait(Job& job);
  void work();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<Job*> jobs_;  // those with unclaimed rows, most urgent first
  std::vector<std::thread> threads_;
  bool closed_ = false;
};

// One step's way into a pool. Rows of the lane with the lowest number go first.
class Lane {
 public:
  // Without a pool, rows run on the calling thread.
  Lane(std::shared_ptr<Pool> pool, int64_t number) : pool_(std::move(pool)), number_(number) {}

  // Runs `task` for each row and returns the rows that threw BadSample, in order. Without a
  // pool, `poll` is called now and then and may throw to interrupt.
  std::vector<Fault> run(Phase phase, size_t rows, const RowTask& task,
                         const std::function<void()>& poll = {});

  // Makes the current and all later calls of `run` throw Cancelled.
  void cancel() { cancelled = true; }

  std::atomic<bool> cancelled{false};
  // Nanoseconds of work, summed over threads. Decoding is a part of rendering.
  std::atomic<int64_t> read_time{0}, render_time{0}, decode_time{0};

 private:
  std::shared_ptr<Pool> pool_;
  int64_t number_;
};

}  // namespace batchfeed
