#include <memory>

#include "csrc/profiler/recorder.h"
#include "tests/expect.h"

using namespace fatwood::profiler;

int main() {
  start(Mode::kCpu, /*capacity=*/2);
  auto unfinished = std::make_unique<Span>("unfinished");
  for (const char* name : {"a", "b", "c", "d", "e"}) {
    const Span span(name);
  }
  const Recording first = stop();
  EXPECT(first.records.size() == 2 && first.dropped == 3);
  EXPECT(first.records[0].name == "a" && first.records[1].name == "b");

  // A span belongs to the recording that it began in.
  start(Mode::kCpu);
  unfinished.reset();
  EXPECT(stop().records.empty());
}
