#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

namespace fatwood::profiler {

// Runs a function on a thread of its own whenever a signal arrives, so it works while all other
// threads hang. There can be one at a time. The signal's old handler returns afterwards.
// Other systems than Linux refuse to make one.
class SignalWatcher {
 public:
  SignalWatcher(int signal, std::function<void()> action);
  ~SignalWatcher();
  SignalWatcher(const SignalWatcher&) = delete;
  SignalWatcher& operator=(const SignalWatcher&) = delete;

 private:
  const int signal_;
#ifdef __linux__
  struct sigaction old_;
  std::atomic<bool> closing_{false};
  std::thread thread_;
#endif
};

}  // namespace fatwood::profiler
