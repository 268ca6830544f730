// Threads call a program and sessions of it at once.
// The argument is a folder with the program that races_test.py writes.
#include <algorithm>
#include <fatwood/serving.hpp>
#include <filesystem>
#include <set>
#include <thread>

#include "tests/expect.h"

namespace {

constexpr int kThreads = 6, kCalls = 40, kRows = 200, kWidth = 64;

// Each call returns the number of calls so far, and a product that is large enough to be split.
void test_sessions() {
  const fatwood::Program program("counting.fw");
  const std::vector<float> x(kRows * kWidth, 1);
  const fatwood::TensorView input{x.data(), {kRows, kWidth}};
  std::vector<std::vector<float>> seen(kThreads);
  std::vector<float> products(kThreads);
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        const fatwood::Program own = program.session();
        for (int call = 0; call < kCalls; ++call) {
          const fatwood::Outputs outputs = own.run(input);
          EXPECT(*outputs[0].data<float>() == call % 10 + 1);
          products[thread] = outputs[1].data<float>()[outputs[1].size() - 1];
          if (call % 10 == 9) {
            own.reset();
          }
          seen[thread].push_back(*program.run(input)[0].data<float>());
        }
      });
    }
  }
  std::set<float> counts;
  for (const std::vector<float>& own : seen) {
    counts.insert(own.begin(), own.end());
  }
  EXPECT(counts.size() == kThreads * kCalls && *counts.rbegin() == kThreads * kCalls);
  EXPECT(std::ranges::count(products, products[0]) == kThreads);
}

}  // namespace

int main(int, char** argv) {
  std::filesystem::current_path(argv[1]);
  EXPECT(fatwood_set_threads(3) == FATWOOD_OK);
  test_sessions();
}
