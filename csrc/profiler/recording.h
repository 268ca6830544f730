#pragma once

#include <memory>

#include "csrc/profiler/options.h"
#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

class OpObserver;
class Session;
class SignalWatcher;

// One profile, from its start to whenever its results are no longer wanted. A process runs one at
// a time. In the child of a fork it starts again empty, until the child starts one of its own.
class Recording {
 public:
  explicit Recording(const Options& options);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // Waits for the device. Stopping again does nothing.
  void stop();

  // What has been recorded so far. It waits for no other thread and no device.
  std::shared_ptr<const Snapshot> snapshot() const;

  // Writes a trace to the options' `dump_path`, if there is one. It is called when something has
  // gone wrong already, so the outcome goes to the standard error and nothing is thrown.
  void dump() const noexcept;

 private:
  static void handle_forks();

  void stop_locked();
  void restart_in_child();
  std::shared_ptr<Session> session() const;

  std::shared_ptr<Session> session_;
  std::unique_ptr<OpObserver> ops_;
  std::unique_ptr<SignalWatcher> watcher_;
  bool inherited_ = false;
};

}  // namespace fatwood::profiler
