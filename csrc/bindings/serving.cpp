#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/bindings/tensors.h"
#include "csrc/serving/batcher.h"
#include "csrc/serving/errors.h"

namespace fatwood::bindings {
namespace {

using serving::Requests;

// A batcher whose answers a Python thread collects. The workers so never wait for the GIL.
class Mailbox {
 public:
  Mailbox(const serving::Served& served, const serving::Options& options)
      : batcher(served, options, [this](const Requests& done) { post(done); }) {}

  // `future` comes back from `collect`. All three of these hold the GIL, which guards `waiting_`.
  uint64_t submit(const TensorList& inputs, double timeout_ms, py::object future) {
    auto request = batcher.submit(inputs, timeout_ms);
    const uint64_t number = request->number();
    waiting_[number] = {std::move(request), std::move(future)};
    return number;
  }

  void cancel(uint64_t number) {
    if (const auto found = waiting_.find(number); found != waiting_.end()) {
      batcher.cancel(found->second.first);
    }
  }

  // Waits for answers. Each is a future with its outputs, or with a function that raises its
  // error. It is empty once the batcher is closed and all have been collected.
  py::list collect() {
    Requests done;
    {
      const py::gil_scoped_release release;
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [this] { return is_closed_ || !done_.empty(); });
      done.swap(done_);
    }
    if (done.empty()) {  // A request may have failed in `submit` just before the close.
      const std::lock_guard lock(mutex_);
      done.swap(done_);
    }
    py::list answers;
    for (const auto& request : done) {
      py::object answer;
      try {
        answer = py::cast(request->take());
      } catch (...) {
        answer = py::cpp_function([request] { request->wait(); });
      }
      answers.append(py::make_tuple(waiting_.extract(request->number()).mapped().second, answer));
    }
    return answers;
  }

  void close() {
    batcher.close();
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    posted_.notify_all();
  }

 private:
  void post(const Requests& done) {
    {
      const std::lock_guard lock(mutex_);
      done_.insert(done_.end(), done.begin(), done.end());
    }
    posted_.notify_one();
  }

  std::unordered_map<uint64_t, std::pair<std::shared_ptr<serving::Request>, py::object>> waiting_;
  std::mutex mutex_;
  std::condition_variable posted_;
  Requests done_;
  bool is_closed_ = false;

 public:
  serving::Batcher batcher;  // Last, so that its threads end first.
};

py::dict statistics(const Mailbox& self) {
  using namespace py::literals;
  const serving::Statistics s = self.batcher.statistics();
  return py::dict("queue_depth"_a = s.queue_depth, "answered"_a = s.answered, "failed"_a = s.failed,
                  "cancelled"_a = s.cancelled, "expired"_a = s.expired, "refused"_a = s.refused,
                  "batch_sizes"_a = s.batch_sizes, "p50_ms"_a = s.p50_ms, "p90_ms"_a = s.p90_ms,
                  "p99_ms"_a = s.p99_ms);
}

const Registration registration([](py::module_& m) {
  py::register_local_exception<serving::QueueFullError>(m, "QueueFullError", PyExc_RuntimeError);
  py::register_local_exception<serving::DeadlineError>(m, "DeadlineError", PyExc_TimeoutError);
  py::class_<serving::Served>(m, "Served")
      .def(py::init([](std::shared_ptr<executor::Session> session,
                       const std::vector<std::string>& proofs, bool checks_indices) {
        TORCH_CHECK_VALUE(proofs.size() == session->stored().graphs.size(),
                          "Each graph needs a proof.");
        serving::Served served{std::move(session), {}, checks_indices};
        for (const std::string& proof : proofs) {
          served.proofs.push_back(storage::Json::parse(proof));
        }
        return served;
      }));
  py::class_<Mailbox>(m, "Batcher")
      .def(py::init([](const serving::Served& served, int64_t max_batch_size, double max_delay_ms,
                       int64_t max_queue_size, int64_t workers) {
        return new Mailbox(served, {max_batch_size, max_delay_ms, max_queue_size, workers});
      }))
      .def("submit", &Mailbox::submit)
      .def("cancel", &Mailbox::cancel)
      .def("collect", &Mailbox::collect)
      .def(
          "swap", [](Mailbox& self, const serving::Served& served) { self.batcher.swap(served); },
          Released())
      .def("why_not_joined", [](const Mailbox& self) { return self.batcher.why_not_joined(); })
      .def("close", &Mailbox::close, Released())
      .def("statistics", &statistics);
});

}  // namespace
}  // namespace fatwood::bindings
