// Joins concurrent requests into batches. docs/serving.md is the guide.
#pragma once

#include <functional>
#include <thread>

#include "csrc/profiler/totals.h"
#include "csrc/serving/callers.h"
#include "csrc/serving/queue.h"

namespace fatwood::serving {

struct Options {
  int64_t max_batch_size;  // In rows.
  double max_delay_ms;
  int64_t max_queue_size;  // In requests.
  int64_t workers;         // With 0, the load decides.
  PaddingOptions padding = {};
};

struct Counts {
  uint64_t answered = 0, failed = 0, cancelled = 0, expired = 0;  // Each request ends as one.
  uint64_t refused = 0;
  std::map<int64_t, uint64_t> batch_sizes;  // How many batches had each number of rows.
};

struct Statistics : Counts {
  uint64_t queue_depth;
  double p50_ms, p90_ms, p99_ms;  // From submit to answer, of those that were answered.
};

// Threads may call any of its functions at once.
class Batcher {
 public:
  // It gets requests that have just been answered, on any thread, and must not throw.
  using Listener = std::function<void(const Requests&)>;

  Batcher(const Served& served, const Options& options, Listener listener = {});
  ~Batcher() { close(); }

  // Throws only if the queue is full or closed. Whatever else goes wrong is the request's answer.
  // `timeout_ms` is how long it may wait for its batch to start, and may be infinite.
  std::shared_ptr<Request> submit(const TensorList& inputs, double timeout_ms);

  // Of this batcher's own requests. False if it has started or ended.
  bool cancel(const std::shared_ptr<Request>& request);

  // Batches that start after this returns use the new program. It must have the same signature.
  void swap(const Served& served);

  // Empty if the present program's requests are joined.
  std::string why_not_joined() const;

  // Returns when every accepted request has its answer.
  void close();

  Statistics statistics() const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  void work();
  void watch_deadlines();

  // Runs a batch, fails what has expired, or else waits for a change.
  void take_turn(Lock& lock);

  // The time by which a group counts as having waited enough.
  Clock::time_point horizon(Clock::time_point now) const;

  bool has_batches_for(int64_t threads) const;
  void run(const Model& model, const Requests& batch);

  // Releases the lock.
  void fail(Lock& lock, const std::shared_ptr<Request>& request, uint64_t& count,
            std::exception_ptr error);
  void expire(Lock& lock, const Requests& requests);

  const Options options_;
  const Listener listener_;

  mutable std::mutex mutex_;
  std::condition_variable batch_ready_, deadline_changed_;
  std::shared_ptr<const Model> model_;
  Queue queue_;
  Callers callers_;
  int64_t running_ = 0;  // Batches.
  bool is_closed_ = false;
  uint64_t next_number_ = 0;
  Counts counts_;
  profiler::LiveTotals latencies_{};  // In nanoseconds.

  std::mutex closing_;
  std::vector<std::thread> threads_;
};

}  // namespace fatwood::serving
