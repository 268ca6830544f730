// Requests from 32 threads, with bad ones, deadlines, cancellations and swaps among them. Each must
// get its own answer or error, exactly once. The argument is how many there are.
#include <array>
#include <atomic>
#include <fatwood/serving.hpp>
#include <fstream>
#include <random>
#include <thread>

#include "tests/expect.h"

namespace {

constexpr int kThreads = 32;

struct Tally {
  std::atomic<uint64_t> answered{0}, failed{0}, cancelled{0}, expired{0}, refused{0};
  std::array<std::atomic<uint64_t>, 2> by_version{};
};

double resident_mb() {
  double size = 0, pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages / 256;
}

void send(fatwood::Batcher& batcher, std::mt19937& random, Tally& tally) {
  const int64_t rows = 1 + random() % 3, width = 2 + random() % 2, fate = random() % 200;
  const bool bad_token = fate == 0, bad_shape = fate == 1, hurries = fate >= 2 && fate < 6;
  const std::vector<float> x(rows * width, random() % 1000000);
  std::vector<int64_t> tokens(rows + bad_shape, random() % 100);
  tokens.back() += 100 * bad_token;
  bool cancelled = false;
  try {
    fatwood::Request request = batcher.submit(
        {{x.data(), {rows, width}}, {tokens.data(), {rows + bad_shape}}}, hurries ? 0.02 : -1);
    cancelled = fate >= 190 && request.cancel();
    const fatwood::Outputs outputs = request.wait();
    EXPECT(!bad_token && !bad_shape && !cancelled);
    EXPECT(outputs[0].shape() == std::vector<int64_t>({rows, width}));
    // The version is a weight of its own, so a mix of two sets would show here.
    const float version = *outputs[1].data<float>();
    for (size_t i = 0; i < x.size(); ++i) {
      EXPECT(outputs[0].data<float>()[i] == x[i] * version + tokens[0]);
    }
    ++tally.answered;
    ++tally.by_version.at(version - 1);
  } catch (const fatwood::Error& error) {
    const fatwood_status status = error.status();
    if (status == FATWOOD_QUEUE_FULL) {
      ++tally.refused;
    } else if (cancelled) {
      EXPECT(status == FATWOOD_CANCELLED && ++tally.cancelled);
    } else if (hurries) {
      EXPECT(status == FATWOOD_DEADLINE_PASSED && ++tally.expired);
    } else {
      EXPECT((bad_token || bad_shape) && status <= FATWOOD_FAILED && ++tally.failed);
    }
  }
}

void flood(fatwood::Batcher& batcher, int64_t count, Tally& tally) {
  static unsigned seed = 0;
  std::atomic<int> running = kThreads;
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, random = std::mt19937(++seed)]() mutable {
      for (int64_t n = 0; n < count / kThreads; ++n) {
        send(batcher, random, tally);
      }
      --running;
    });
  }
  for (int turn = 0; running; ++turn) {
    batcher.swap(fatwood::Program("tests/serving/tagged_" + std::to_string(1 + turn % 2) + ".fw"));
    EXPECT(batcher.statistics().queue_depth <= 30);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
}

void check_load(int64_t count, int64_t workers) {
  fatwood::Batcher batcher(fatwood::Program("tests/serving/tagged_1.fw"), 16, 0.2, 30, workers);
  Tally tally;
  flood(batcher, count / 5, tally);
  const double early = resident_mb();
  flood(batcher, count / 5 * 4, tally);
  const double late = resident_mb();
  batcher.close();

  const fatwood_batcher_statistics seen = batcher.statistics();
  printf("%lu answered in %lu batches, %lu failed, %lu cancelled, %lu expired, %lu refused\n",
         seen.answered, seen.batches, seen.failed, seen.cancelled, seen.expired, seen.refused);
  printf("Resident memory went from %.1f to %.1f MB\n", early, late);
  EXPECT(seen.answered == tally.answered && seen.failed == tally.failed);
  EXPECT(seen.cancelled == tally.cancelled && seen.expired == tally.expired);
  EXPECT(seen.refused == tally.refused && seen.queue_depth == 0);
  EXPECT(seen.answered + seen.failed + seen.cancelled + seen.expired + seen.refused ==
         static_cast<uint64_t>(count));
  EXPECT(seen.failed && seen.cancelled && seen.expired && tally.by_version[0] &&
         tally.by_version[1]);
  EXPECT(seen.batches < seen.answered && seen.largest_batch <= 16);
  EXPECT(count < 500000 || late < early + 4);  // That is 10 bytes for each request.
}

}  // namespace

int main(int, char** argv) {
  for (const int64_t workers : {2, 0}) {
    check_load(std::stoll(argv[1]) / 2, workers);
  }
}
