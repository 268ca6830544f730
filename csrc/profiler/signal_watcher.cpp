#include "csrc/profiler/signal_watcher.h"

#include <cerrno>
#include <stdexcept>
#include <string>

#ifdef __linux__

#include <semaphore.h>

namespace fatwood::profiler {
namespace {

sem_t arrivals;

void on_signal(int /*signal*/) {
  const int saved = errno;
  sem_post(&arrivals);
  errno = saved;
}

// Returning from a handler of one of these would run the faulty instruction again.
bool is_fault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE;
}

}  // namespace

SignalWatcher::SignalWatcher(int signal, std::function<void()> action) : signal_(signal) {
  sem_init(&arrivals, 0, 0);
  struct sigaction handler{};
  handler.sa_handler = &on_signal;
  handler.sa_flags = SA_RESTART;
  if (is_fault(signal) || sigaction(signal, &handler, &old_) != 0) {
    throw std::invalid_argument("Signal " + std::to_string(signal) +
                                " cannot ask for a snapshot. Use SIGUSR1 or SIGUSR2.");
  }
  thread_ = std::thread([this, action = std::move(action)] {
    for (;;) {
      if (sem_wait(&arrivals) != 0) {
        continue;
      }
      // Signals that came together get one snapshot.
      int count = 1;
      while (sem_trywait(&arrivals) == 0) {
        ++count;
      }
      const bool closing = closing_;
      if (!closing || count > 1) {
        action();
      }
      if (closing) {
        return;
      }
    }
  });
}

SignalWatcher::~SignalWatcher() {
  sigaction(signal_, &old_, nullptr);
  closing_ = true;
  sem_post(&arrivals);
  thread_.join();
}

}  // namespace fatwood::profiler

#else

fatwood::profiler::SignalWatcher::SignalWatcher(int signal, std::function<void()>)
    : signal_(signal) {
  throw std::invalid_argument(
      "Signal " + std::to_string(signal_) +
      " cannot ask for a snapshot on this system. Call fatwood_profile_dump.");
}

fatwood::profiler::SignalWatcher::~SignalWatcher() = default;

#endif
