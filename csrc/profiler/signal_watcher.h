#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

namespace fatwood::profiler {

// Runs a function on a thread of its own whenever a signal arrives, so it works while all other
// threads hang. There can be one at a time. The signal's old handler returns afterwards.
class SignalWatcher {
 public:
  SignalWatcher(int signal, std::function<void()> action);
  ~SignalWatcher();
  SignalWatcher(const SignalWatcher&) = delete;
  SignalWatcher& operator=(const SignalWatcher&) = delete;

 private:
  const int signal_;
  struct sigaction old_;
  std::atomic<bool> closing_{false};
  std::thread thread_;
};

}  // namespace fatwood::profiler
