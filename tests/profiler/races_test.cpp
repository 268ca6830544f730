// Built with ThreadSanitizer: threads come and go, while profiles start, are read and stop.
#include <ATen/record_function.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string>
#include <thread>
#include <vector>

#include "csrc/device/backend.h"
#include "csrc/profiler/recording.h"
#include "csrc/profiler/span.h"
#include "tests/expect.h"

#if !__has_feature(thread_sanitizer)
#error "This test proves little without ThreadSanitizer."
#endif

using namespace fatwood;
using namespace fatwood::profiler;

namespace {

// A device that is always up to date.
class HostEvent final : public device::Event {
  void record(const device::Stream& /*stream*/) override { record_now(); }
  void record_now() override { ns_ = monotonic_ns(); }
  bool has_happened() const override { return true; }
  double milliseconds_until(const device::Event& later) const override {
    return static_cast<double>(static_cast<const HostEvent&>(later).ns_ - ns_) / 1e6;
  }

  int64_t ns_ = 0;
};

class Backend final : public device::Backend {
  bool has_cuda() const override { return true; }
  int device_count() const override { return 1; }
  std::optional<device::Stream> stream_to_time(bool) const override { return device::Stream{}; }
  std::unique_ptr<device::Event> make_event() const override {
    return std::make_unique<HostEvent>();
  }
};

std::atomic<Token*> passed{nullptr};

void work(int rounds) {
  for (int round = 0; round < rounds; ++round) {
    const Scope outer("span " + std::to_string(round % 50));
    RECORD_FUNCTION("op", std::vector<c10::IValue>{1});
    mark("mark");
    // Begins a span for some other thread to end.
    auto* const token = new Token;
    begin(*token, "passed");
    if (const std::unique_ptr<Token> other{passed.exchange(token)}) {
      end(*other);
    }
  }
}

// A torn event would pair one record's name with another's kind or times.
void check(const Snapshot& snapshot, bool is_last) {
  uint64_t kept = 0, calls = 0;
  for (const profiler::Event& event : snapshot.events) {
    if (event.kind != Kind::kDevice) {
      const std::string& name = snapshot.names.at(event.name);
      EXPECT(event.kind == (name == "op" ? Kind::kOp : name == "mark" ? Kind::kMark : Kind::kSpan));
      EXPECT(event.start_ns <= event.end_ns);
      EXPECT(event.kind != Kind::kMark || event.start_ns == event.end_ns);
      kept += !event.unfinished;
    }
  }
  for (const Row& row : snapshot.rows) {
    calls += row.calls;
  }
  EXPECT(!is_last || calls == kept + snapshot.overwritten);
}

}  // namespace

int main() {
  device::register_backend(new Backend);
  std::atomic<bool> done{false};
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      while (!done) {
        i % 2 ? work(100) : std::thread(work, 100).join();
      }
    });
  }

  const std::string dump = std::string(std::getenv("TEST_TMPDIR")) + "/dump";
  for (int round = 0; round < 40; ++round) {
    Recording recording({.mode = round % 2 ? Mode::kCuda : Mode::kCpu,
                         .capacity = 37,
                         .shapes = round % 3 == 0,
                         .dump_path = round % 10 ? "" : dump,
                         .dump_signal = round % 10 ? 0 : SIGUSR1});
    if (round % 10 == 0) {
      raise(SIGUSR1);
    }
    std::thread reader([&] {
      for (int i = 0; i < 5; ++i) {
        check(*recording.snapshot(), false);
      }
    });
    while (recording.snapshot()->overwritten < 1000) {
      std::this_thread::yield();
    }
    recording.stop();
    reader.join();
    check(*recording.snapshot(), true);
  }
  done = true;
  for (std::thread& thread : threads) {
    thread.join();
  }
  EXPECT(access(dump.c_str(), R_OK) == 0);
}
