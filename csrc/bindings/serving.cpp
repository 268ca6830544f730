#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/bindings/tensors.h"
#include "csrc/serving/batcher.h"
#include "csrc/serving/errors.h"

namespace fatwood::bindings {
namespace {

using serving::Requests;

using Request = std::shared_ptr<serving::Request>;

// A batcher, and the futures that a Python thread completes. The workers so never wait for the GIL.
class Mailbox {
 public:
  Mailbox(const serving::Served& served, const serving::Options& options)
      : batcher(served, options, [this](const Requests& done) { post(done); }) {}

  // `future` comes back from `collect`, unless the request has its answer already.
  bool watch(const Request& request, py::object future) {
    const std::lock_guard lock(mutex_);
    return !request->is_done() && watched_.emplace(request->number(), std::move(future)).second;
  }

  // Waits for futures whose requests have been answered. It is empty once the batcher is closed and
  // all have been collected.
  std::vector<py::object> collect() {
    const py::gil_scoped_release release;
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return !done_.empty() || (is_closed_ && watched_.empty()); });
    return std::exchange(done_, {});
  }

  void close() {
    batcher.close();
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    posted_.notify_all();
  }

 private:
  // It only moves Python's objects, which needs no GIL.
  void post(const Requests& done) {
    const std::lock_guard lock(mutex_);
    for (const Request& request : done) {
      if (auto found = watched_.extract(request->number())) {
        done_.push_back(std::move(found.mapped()));
        posted_.notify_one();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::unordered_map<uint64_t, py::object> watched_;
  std::vector<py::object> done_;
  bool is_closed_ = false;

 public:
  serving::Batcher batcher;  // Last, so that its threads end first.
};

// With no guard object: Python ends a daemon thread as it takes the GIL back at exit, and that
// would abort the process from within a destructor.
bool wait_for(const serving::Request& request, double seconds) {
  if (request.is_done()) {
    return true;
  }
  PyThreadState* const state = PyEval_SaveThread();
  const bool is_done = request.wait_for(
      std::chrono::duration_cast<serving::Clock::duration>(std::chrono::duration<double>(seconds)));
  PyEval_RestoreThread(state);
  return is_done;
}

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
  m.def(
      "session_like",
      [](const executor::Session& like, const program::Stored& stored) {
        return std::make_shared<executor::Session>(stored, like.device(), like.uses_cuda_graph());
      },
      Released());
  py::class_<serving::Request, Request>(m, "Request")
      .def("wait_for", &wait_for)
      .def("take", &serving::Request::take);
  py::class_<Mailbox>(m, "Batcher")
      .def(py::init([](const serving::Served& served, int64_t max_batch_size, double max_delay_ms,
                       int64_t max_queue_size, int64_t workers, std::vector<int64_t> buckets,
                       std::string mask, const std::map<std::string, double>& pad_values) {
        serving::PaddingOptions padding{
            std::move(buckets), std::move(mask), {pad_values.begin(), pad_values.end()}};
        const py::gil_scoped_release release;  // Padding is tested by running the program.
        return new Mailbox(
            served, {max_batch_size, max_delay_ms, max_queue_size, workers, std::move(padding)});
      }))
      .def("submit", [](Mailbox& self, const TensorList& inputs,
                        double timeout_ms) { return self.batcher.submit(inputs, timeout_ms); })
      .def("cancel", [](Mailbox& self, const Request& request) { self.batcher.cancel(request); })
      .def("watch", &Mailbox::watch)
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
