#include "csrc/serving/batcher.h"

#include <utility>

#include "csrc/base/threads.h"
#include "csrc/profiler/span.h"
#include "csrc/serving/errors.h"
#include "csrc/system/process.h"

namespace fatwood::serving {
namespace {

constexpr double kLongestMs = 86'400'000;
constexpr int64_t kMaxWorkers = 256;

Clock::duration duration_of(double milliseconds) {
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

const Options& checked(const Options& options) {
  FATWOOD_CHECK_VALUE(options.max_batch_size >= 1, "max_batch_size is ", options.max_batch_size,
                      ", and must be at least 1.");
  FATWOOD_CHECK_VALUE(options.max_delay_ms >= 0 && options.max_delay_ms <= kLongestMs,
                      "max_delay_ms is ", options.max_delay_ms, ", and must be from 0 to a day.");
  FATWOOD_CHECK_VALUE(options.max_queue_size >= 1, "max_queue_size is ", options.max_queue_size,
                      ", and must be at least 1.");
  FATWOOD_CHECK_VALUE(options.workers >= 0 && options.workers <= kMaxWorkers, "workers is ",
                      options.workers, ", and must be from 0 to ", kMaxWorkers, ".");
  return options;
}

void wait(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
          Clock::time_point until) {
  if (until == kNever) {
    changed.wait(lock);
  } else {
    changed.wait_until(lock, until);
  }
}

}  // namespace

Batcher::Batcher(const Served& served, const Options& options, Listener listener)
    : options_(checked(options)),
      listener_(std::move(listener)),
      model_(std::make_shared<const Model>(served, options.padding)),
      queue_(options.max_batch_size, duration_of(options.max_delay_ms)),
      callers_(duration_of(options.max_delay_ms)) {
  try {
    threads_.emplace_back(&Batcher::watch_deadlines, this);
    for (int64_t i = 0; i < std::max<int64_t>(options.workers, 1); ++i) {
      threads_.emplace_back(&Batcher::work, this);
    }
  } catch (...) {
    close();
    throw;
  }
}

std::shared_ptr<Request> Batcher::submit(const TensorList& inputs, double timeout_ms) {
  auto request = std::make_shared<Request>();
  request->arrived_ = Clock::now();
  Lock lock(mutex_);
  const std::shared_ptr<const Model> model = model_;
  lock.unlock();
  std::exception_ptr error;
  try {
    FATWOOD_CHECK_VALUE(timeout_ms == timeout_ms, "The timeout is not a number.");
    request->rows_ = model->admit(inputs);
    request->deadline_ = timeout_ms > kLongestMs
                             ? kNever
                             : request->arrived_ + duration_of(std::max(timeout_ms, 0.));
  } catch (...) {
    error = std::current_exception();
  }

  lock.lock();
  if (is_closed_) {
    throw ClosedError();
  }
  request->number_ = next_number_++;
  if (error) {
    fail(lock, request, counts_.failed, std::move(error));
    return request;
  }
  if (std::ssize(queue_) >= options_.max_queue_size) {
    ++counts_.refused;
    throw QueueFullError(str("The batcher's queue is full, with ", queue_.size(),
                             " requests. Try again later, or raise max_queue_size."));
  }
  const bool is_most_urgent = request->deadline_ < queue_.next_deadline();
  callers_.arrive(request->arrived_);
  const bool wakes = queue_.push(request) || callers_.are_all_here(request->arrived_);
  lock.unlock();
  if (wakes) {
    batch_ready_.notify_one();
  }
  if (is_most_urgent) {
    deadline_changed_.notify_one();
  }
  return request;
}

bool Batcher::cancel(const std::shared_ptr<Request>& request) {
  Lock lock(mutex_);
  if (!queue_.remove(*request)) {
    return false;
  }
  callers_.leave(1);
  fail(lock, request, counts_.cancelled, std::make_exception_ptr(CancelledError()));
  return true;
}

void Batcher::swap(const Served& served) {
  auto model = std::make_shared<const Model>(served, options_.padding);
  const Lock lock(mutex_);
  model_->check_replaceable_by(*model);
  model_.swap(model);
}

std::string Batcher::why_not_joined() const {
  const Lock lock(mutex_);
  return model_->why_not_joined();
}

void Batcher::close() {
  {
    const Lock lock(mutex_);
    is_closed_ = true;
  }
  batch_ready_.notify_all();
  deadline_changed_.notify_all();
  const std::lock_guard closing(closing_);
  for (std::thread& thread : std::exchange(threads_, {})) {
    thread.join();
  }
}

Statistics Batcher::statistics() const {
  const Lock lock(mutex_);
  profiler::Totals totals;
  totals.add(latencies_);
  const auto at = [&](double part) { return totals.calls ? totals.percentile(part) / 1e6 : 0; };
  return {counts_, queue_.size(), at(0.5), at(0.9), at(0.99)};
}

void Batcher::fail(Lock& lock, const std::shared_ptr<Request>& request, uint64_t& count,
                   std::exception_ptr error) {
  ++count;
  lock.unlock();
  request->answer({}, std::move(error));
  if (listener_) {
    listener_({request});
  }
}

void Batcher::expire(Lock& lock, const Requests& requests) {
  callers_.leave(requests.size());
  for (const auto& request : requests) {
    fail(lock, request, counts_.expired, std::make_exception_ptr(DeadlineError()));
    lock.lock();
  }
}

// Apart from the workers, so that a deadline holds while they are busy.
void Batcher::watch_deadlines() {
  system::name_thread("fatwood timer");
  Lock lock(mutex_);
  while (!is_closed_) {
    if (const Requests expired = queue_.take_expired(Clock::now()); !expired.empty()) {
      expire(lock, expired);
    } else {
      wait(deadline_changed_, lock, queue_.next_deadline());
    }
  }
}

Clock::time_point Batcher::horizon(Clock::time_point now) const {
  return is_closed_ || callers_.are_all_here(now) ? kNever : now;
}

// A thread with a batch of its own waits for no other, and so gets more done than as one of a team.
bool Batcher::has_batches_for(int64_t threads) const {
  return threads > 1 && model_->runs_side_by_side() &&
         2 * (running_ + queue_.ready_batches(horizon(Clock::now()))) > threads;
}

void Batcher::work() {
  system::name_thread("fatwood batcher");
  const int64_t threads = options_.workers ? 1 : thread_count();
  Lock lock(mutex_);
  while (!is_closed_ || queue_.size()) {
    if (!has_batches_for(threads)) {
      take_turn(lock);
      continue;
    }
    bool goes_on = true;
    lock.unlock();
    parallel_for(0, threads, 1, [&](int64_t, int64_t) {  // Kernels do not split their work in here.
      Lock own(mutex_);
      while (goes_on && has_batches_for(threads)) {
        take_turn(own);
      }
      goes_on = false;
      batch_ready_.notify_all();
    });
    lock.lock();
  }
}

void Batcher::take_turn(Lock& lock) {
  Clock::time_point now = Clock::now(), next;
  if (const Requests expired = queue_.take_expired(now); !expired.empty()) {
    return expire(lock, expired);
  }
  Requests batch = queue_.take_batch(horizon(now), next);
  if (batch.empty()) {
    wait(batch_ready_, lock, next);
    if (now = Clock::now(); now >= next) {
      callers_.note_full_delay(now);
    }
    return;
  }
  if (queue_.size()) {
    batch_ready_.notify_one();
  }
  std::shared_ptr<const Model> model = model_;
  ++running_;
  lock.unlock();
  run(*model, batch);
  // Outside the lock: freeing a tensor that Python has seen takes the GIL.
  batch.clear();
  model.reset();
  lock.lock();
  --running_;
}

// A batch that fails, or that the program may not run as one, is halved until the requests at fault
// stand alone.
void Batcher::run(const Model& model, const Requests& batch) {
  std::vector<const Rows*> inputs;
  int64_t rows = 0;
  for (const auto& request : batch) {
    rows += inputs.emplace_back(&request->rows_)->count;
  }
  std::vector<TensorList> outputs;
  std::exception_ptr error;
  try {
    const profiler::Scope span("batch");
    outputs = model.run(inputs);
  } catch (...) {
    error = std::current_exception();
  }
  if (outputs.empty() && batch.size() > 1) {
    const auto middle = batch.begin() + batch.size() / 2;
    run(model, {batch.begin(), middle});
    return run(model, {middle, batch.end()});
  }

  Lock lock(mutex_);
  callers_.leave(batch.size());
  if (error) {
    return fail(lock, batch[0], counts_.failed, std::move(error));
  }
  const Clock::time_point now = Clock::now();
  for (const auto& request : batch) {
    latencies_.add(std::chrono::nanoseconds(now - request->arrived_).count(), 0);
  }
  counts_.answered += batch.size();
  ++counts_.batch_sizes[rows];
  lock.unlock();
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i]->answer(std::move(outputs[i]), nullptr);
  }
  if (listener_) {
    listener_(batch);
  }
}

}  // namespace fatwood::serving
