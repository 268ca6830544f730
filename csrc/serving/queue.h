// The requests that wait, in groups that can be joined. Its owner does the locking.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "csrc/serving/model.h"

namespace fatwood::serving {

using Clock = std::chrono::steady_clock;
constexpr Clock::time_point kNever = Clock::time_point::max();

class Request;
using Requests = std::vector<std::shared_ptr<Request>>;

// It is answered exactly once.
class Request {
 public:
  // Waits for the answer, which is the outputs or an exception.
  const TensorList& wait() const;
  bool is_done() const;

  // Tells whether it has its answer within that time.
  bool wait_for(Clock::duration time) const;

  // Calls it when the request has its answer, or at once if it has.
  void on_done(std::function<void()> callback);

  // The same as `wait` for its only reader, which then owns the outputs alone.
  TensorList take() { return wait(), std::move(outputs_); }

  uint64_t number() const { return number_; }

 private:
  friend class Batcher;
  friend class Queue;

  void answer(TensorList outputs, std::exception_ptr error);

  uint64_t number_ = 0;  // In the order of arrival.
  Rows rows_;
  Clock::time_point arrived_, deadline_;
  std::optional<std::list<std::shared_ptr<Request>>::iterator> place_;  // While it waits.

  mutable std::mutex mutex_;
  mutable std::condition_variable answered_;
  bool is_done_ = false, has_callback_ = false;
  std::function<void()> callback_;
  TensorList outputs_;
  std::exception_ptr error_;
};

class Queue {
 public:
  Queue(int64_t max_rows, Clock::duration max_delay)
      : max_rows_(std::min(max_rows, kMostRows)), max_delay_(max_delay) {}

  size_t size() const { return size_; }

  // Tells whether that has brought the next batch forward.
  bool push(std::shared_ptr<Request> request);

  // False if it does not wait any more.
  bool remove(Request& request);

  // The batch whose first request is the oldest, of those that are full or have waited enough.
  // With none, `next` is when there will be one.
  Requests take_batch(Clock::time_point now, Clock::time_point& next);

  // How many batches are full or have waited enough.
  int64_t ready_batches(Clock::time_point now) const;

  Requests take_expired(Clock::time_point now);
  Clock::time_point next_deadline() const;

 private:
  struct Group {
    std::list<std::shared_ptr<Request>> requests;
    int64_t rows = 0;
  };

  static constexpr int64_t kMostRows = int64_t{1} << 32;  // Sums of rows then cannot overflow.

  int64_t room_for(const Request& request) const;
  Clock::time_point ready_at(const Group& group) const;

  int64_t max_rows_;
  Clock::duration max_delay_;
  size_t size_ = 0;
  std::map<std::vector<int64_t>, Group> groups_;
  std::map<std::pair<Clock::time_point, uint64_t>, std::shared_ptr<Request>> deadlines_;
};

}  // namespace fatwood::serving
