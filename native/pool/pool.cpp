#include "pool/pool.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <utility>

#include "base/errors.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace batchfeed {

// The rows of one call of Lane::run. It lives on the caller's stack.
struct Job {
  Job(Lane& lane, Phase phase, int64_t number, size_t rows, const RowTask& task)
      : lane(lane), urgency(phase, number), rows(rows), task(task) {}

  // Runs rows [first, last) and returns the nanoseconds that took.
  int64_t run(size_t first, size_t last) {
    const int64_t start = nanoseconds();
    for (size_t row = first; row < last && !lane.cancelled; ++row) {
      try {
        task(row);
      } catch (const BadSample& bad) {
        const std::lock_guard lock(results);
        faults.push_back({row, bad.what(), bad.error_number});
      } catch (...) {
        const std::lock_guard lock(results);
        if (!failure) failure = std::current_exception();
      }
    }
#ifdef __x86_64__
    _mm_sfence();  // for the rows' streaming stores; a fence after each tiny row would stall it
#endif
    const int64_t elapsed = nanoseconds() - start;
    (urgency.first == Phase::read ? lane.read_time : lane.render_time) += elapsed;
    return elapsed;
  }

  // Claims the next rows, as many as `adapt` found to be worth a turn.
  std::pair<size_t, size_t> claim() {
    const size_t first = claimed;
    claimed = std::min(rows, first + grain);
    return {first, claimed};
  }

  // Tiny rows are claimed many at a time, so that locks and clocks stay out of the profile.
  void adapt(int64_t elapsed) {
    constexpr int64_t kTurn = 50'000;
    if (elapsed < kTurn / 2) grain = std::min(rows, grain * 2);
    if (elapsed > kTurn * 2) grain = (grain + 1) / 2;
  }

  Lane& lane;
  std::pair<Phase, int64_t> urgency;
  size_t rows;
  const RowTask& task;

  // Guarded by the pool's mutex.
  size_t claimed = 0, finished = 0, grain = 1;
  std::condition_variable done;

  std::mutex results;
  std::vector<Fault> faults;
  std::exception_ptr failure;
};

Pool::Pool(int threads) {
  require(threads > 0, "a pool needs at least one thread");
  try {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  } catch (...) {
    close();
    throw;
  }
}

void Pool::close() {
  std::vector<std::thread> threads;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (Job* job : jobs_) job->lane.cancel();
    threads.swap(threads_);
  }
  has_work_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void Pool::submit_and_wait(Job& job) {
  std::unique_lock lock(mutex_);
  if (closed_) throw Cancelled();
  const auto later = [&](const Job* other) { return job.urgency < other->urgency; };
  jobs_.insert(std::find_if(jobs_.begin(), jobs_.end(), later), &job);
  has_work_.notify_all();
  job.done.wait(lock, [&] { return job.finished == job.rows; });
}

void Pool::work() {
  // Ctrl-C must reach the main thread, and wake it.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
#ifdef __linux__
  pthread_setname_np(pthread_self(), "batchfeed");
#endif

  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [this] { return closed_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    Job& job = *jobs_.front();
    const auto [first, last] = job.claim();
    if (last == job.rows) jobs_.erase(jobs_.begin());
    lock.unlock();
    const int64_t elapsed = job.run(first, last);
    lock.lock();
    job.adapt(elapsed);
    job.finished += last - first;
    if (job.finished == job.rows) job.done.notify_one();
  }
}

std::vector<Fault> Lane::run(Phase phase, size_t rows, const RowTask& task,
                             const std::function<void()>& poll) {
  Job job(*this, phase, number_, rows, task);
  if (pool_ && rows > 0) {
    pool_->submit_and_wait(job);
  } else {
    constexpr int64_t kPollInterval = 100'000'000;
    for (int64_t unpolled = 0; job.claimed < rows;) {
      const auto [first, last] = job.claim();
      const int64_t elapsed = job.run(first, last);
      job.adapt(elapsed);
      unpolled += elapsed;
      if (poll && unpolled > kPollInterval) {
        poll();
        unpolled = 0;
      }
    }
  }
  if (cancelled) throw Cancelled();
  if (job.failure) std::rethrow_exception(job.failure);
  std::sort(job.faults.begin(), job.faults.end(),
            [](const Fault& a, const Fault& b) { return a.row < b.row; });
  return std::move(job.faults);
}

}  // namespace batchfeed
