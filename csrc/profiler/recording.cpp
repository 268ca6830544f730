#include "csrc/profiler/recording.h"

#include <cstdio>
#include <mutex>
#include <stdexcept>

#include "csrc/build/missing.h"
#include "csrc/files/text.h"
#include "csrc/profiler/ops.h"
#include "csrc/profiler/process.h"
#include "csrc/profiler/session.h"
#include "csrc/profiler/signal_watcher.h"
#include "csrc/profiler/span.h"
#include "csrc/profiler/trace.h"
#include "csrc/system/process.h"

namespace fatwood::profiler {
namespace {

std::mutex control;  // Guards `running`, and the members of every Recording.
Recording* running = nullptr;

std::string name_of(Mode mode) {
  return mode == Mode::kCpu ? "cpu" : mode == Mode::kCuda ? "cuda" : "nvtx";
}

void check(const Options& options) {
  if (options.mode != Mode::kCpu && !device::backend().has_cuda()) {
    throw NotBuiltError("The profiler's " + name_of(options.mode) + " mode", "CUDA", "cuda");
  }
  if (options.mode == Mode::kCuda && device::backend().device_count() == 0) {
    throw std::runtime_error(
        "The profiler's cuda mode needs a GPU, and this process sees none. Check nvidia-smi and "
        "CUDA_VISIBLE_DEVICES, or use the cpu mode.");
  }
  if (options.capacity < 1 || options.capacity > kMaxCapacity) {
    throw std::invalid_argument("The capacity must be from 1 to " + std::to_string(kMaxCapacity) +
                                " events for each thread.");
  }
  if (options.shapes && !options.ops) {
    throw std::invalid_argument("Shapes are those of ops' inputs. Record ops too, or no shapes.");
  }
  if (!options.dump_path.empty()) {
    check_trace_path(path_for_process(options.dump_path));
  } else if (options.dump_signal) {
    throw std::invalid_argument("A dump on a signal needs a path to write to. Give dump_path.");
  }
}

void dump_session(Session& session) noexcept {
  try {
    if (const std::string path = path_for_process(session.options().dump_path); !path.empty()) {
      write_trace(*session.snapshot(), path);
      std::fprintf(stderr, "fatwood: wrote a trace to %s\n", files::printable(path, 4096).c_str());
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fatwood: could not write a trace: %s\n", error.what());
  }
}

}  // namespace

Recording::Recording(const Options& options) {
  check(options);
  [[maybe_unused]] static const bool once = (handle_forks(), true);
  const std::lock_guard lock(control);
  if (running && running->inherited_) {
    running->stop_locked();
  }
  if (running) {
    const Mode mode = running->session_->options().mode;
    throw std::runtime_error("A profile is already running" +
                             (mode == options.mode
                                  ? ""
                                  : " in the " + name_of(mode) + " mode, which cannot change to " +
                                        name_of(options.mode)) +
                             ". Stop it before starting another.");
  }
  session_ = std::make_shared<Session>(options);
  if (options.dump_signal) {
    watcher_ = std::make_unique<SignalWatcher>(options.dump_signal,
                                               [session = session_] { dump_session(*session); });
  }
  if (options.ops && observe_ops) {
    ops_ = observe_ops(options.shapes);
  }
  direct_spans_to(session_);
  running = this;
}

Recording::~Recording() {
  try {
    stop();
  } catch (const std::bad_alloc&) {
    // Only the last snapshot is missing, which nobody could read.
  }
}

void Recording::stop() {
  const std::lock_guard lock(control);
  stop_locked();
}

void Recording::stop_locked() {
  if (running == this) {
    running = nullptr;
    direct_spans_to(nullptr);
    ops_.reset();
    // The watcher outlasts the wait for the device, which is where a job may hang.
    const auto watcher = std::move(watcher_);
    session_->finish();
  }
}

std::shared_ptr<Session> Recording::session() const {
  const std::lock_guard lock(control);
  return session_;
}

std::shared_ptr<const Snapshot> Recording::snapshot() const { return session()->snapshot(); }

void Recording::dump() const noexcept { dump_session(*session()); }

void Recording::restart_in_child() {
  Options options = session_->options();
  // CUDA does not survive a fork, and neither does the watcher's thread.
  options.mode = options.mode == Mode::kCuda ? Mode::kCpu : options.mode;
  static_cast<void>(watcher_.release());
  session_ = std::make_shared<Session>(options);
  inherited_ = true;
  direct_spans_to(session_);
}

void Recording::handle_forks() {
  system::on_fork(
      [] {
        control.lock();
        pause_spans_for_fork();
      },
      [] {
        resume_spans_in_parent();
        control.unlock();
      },
      [] {
        reset_spans_in_child();
        if (running) {
          running->restart_in_child();
        }
        control.unlock();
      });
}

}  // namespace fatwood::profiler
