#include "csrc/serving/queue.h"

#include <utility>

namespace fatwood::serving {

const TensorList& Request::wait() const {
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [this] { return is_done_; });
  if (error_) {
    std::rethrow_exception(error_);
  }
  return outputs_;
}

bool Request::is_done() const {
  const std::lock_guard lock(mutex_);
  return is_done_;
}

bool Request::wait_for(Clock::duration time) const {
  std::unique_lock lock(mutex_);
  return answered_.wait_for(lock, time, [this] { return is_done_; });
}

void Request::on_done(std::function<void()> callback) {
  std::unique_lock lock(mutex_);
  FATWOOD_CHECK_VALUE(!std::exchange(has_callback_, true), "The request has a callback already.");
  if (is_done_) {
    lock.unlock();
    callback();
  } else {
    callback_ = std::move(callback);
  }
}

void Request::answer(TensorList outputs, std::exception_ptr error) {
  rows_.tensors.clear();
  std::function<void()> callback;
  {
    const std::lock_guard lock(mutex_);
    outputs_ = std::move(outputs);
    error_ = std::move(error);
    is_done_ = true;
    callback.swap(callback_);
  }
  answered_.notify_all();
  if (callback) {
    callback();
  }
}

// A request that nothing can join fills a batch, and so waits for no other.
int64_t Queue::room_for(const Request& request) const {
  return request.rows_.shapes.empty() ? max_rows_ : request.rows_.count;
}

Clock::time_point Queue::ready_at(const Group& group) const {
  return group.rows < max_rows_ ? group.requests.front()->arrived_ + max_delay_
                                : Clock::time_point::min();
}

bool Queue::push(std::shared_ptr<Request> request) {
  Group& group = groups_[request->rows_.shapes];
  const bool was_full = group.rows >= max_rows_;
  request->place_ = group.requests.insert(group.requests.end(), request);
  group.rows += room_for(*request);
  ++size_;
  if (request->deadline_ != kNever) {
    deadlines_[{request->deadline_, request->number_}] = request;
  }
  return group.requests.size() == 1 || (!was_full && group.rows >= max_rows_);
}

bool Queue::remove(Request& request) {
  if (!request.place_) {
    return false;
  }
  const auto group = groups_.find(request.rows_.shapes);
  group->second.rows -= room_for(request);
  group->second.requests.erase(*std::exchange(request.place_, {}));
  if (group->second.requests.empty()) {
    groups_.erase(group);
  }
  deadlines_.erase({request.deadline_, request.number_});
  --size_;
  return true;
}

Requests Queue::take_batch(Clock::time_point now, Clock::time_point& next) {
  const Group* chosen = nullptr;
  next = kNever;
  for (const auto& [shapes, group] : groups_) {
    const Request& first = *group.requests.front();
    if (ready_at(group) > now) {
      next = std::min(next, ready_at(group));
    } else if (!chosen || first.number_ < chosen->requests.front()->number_) {
      chosen = &group;
    }
  }
  Requests batch;
  if (chosen) {
    int64_t rows = 0;
    for (const auto& request : chosen->requests) {
      rows += room_for(*request);
      if (rows > max_rows_ && !batch.empty()) {
        break;
      }
      batch.push_back(request);
    }
  }
  for (const auto& request : batch) {
    remove(*request);
  }
  return batch;
}

int64_t Queue::ready_batches(Clock::time_point now) const {
  int64_t count = 0;
  for (const auto& [shapes, group] : groups_) {
    if (ready_at(group) <= now) {
      count += std::clamp<int64_t>(group.rows / max_rows_, 1, group.requests.size());
    }
  }
  return count;
}

Requests Queue::take_expired(Clock::time_point now) {
  Requests expired;
  while (next_deadline() <= now) {
    remove(*expired.emplace_back(deadlines_.begin()->second));
  }
  return expired;
}

Clock::time_point Queue::next_deadline() const {
  return deadlines_.empty() ? kNever : deadlines_.begin()->first.first;
}

}  // namespace fatwood::serving
