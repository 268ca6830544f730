// The C++ API, and that the hot path neither allocates nor locks.
#include <ATen/record_function.h>
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "fatwood/profiler.hpp"
#include "tests/expect.h"

namespace {

thread_local long allocations = 0, locks = 0;

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool has(const std::string& text, const char* part) { return text.find(part) != text.npos; }

void record(int rounds) {
  for (int round = 0; round < rounds; ++round) {
    const char name[] = {'n', static_cast<char>('a' + round % 26)};
    const fatwood::Span span({name, sizeof name});
    RECORD_FUNCTION("op", c10::ArrayRef<const c10::IValue>{});
    fatwood::mark("not \xff UTF-8");
  }
}

}  // namespace

// These take the place of the C library's, for every library in the process.
extern "C" void* malloc(size_t size) noexcept {
  static const auto next = reinterpret_cast<void* (*)(size_t)>(dlsym(RTLD_NEXT, "malloc"));
  ++allocations;
  return next(size);
}

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto next =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++locks;
  return next(mutex);
}

int main() {
  const std::string path = std::string(std::getenv("TEST_TMPDIR")) + "/dump.json";
  fatwood_profile_options options{};
  options.capacity = 100;
  options.record_shapes = true;
  options.dump_path = path.c_str();
  try {
    fatwood::Profile profile(options);
    allocations = locks = 0;
    record(1);
    EXPECT(allocations > 0 && locks > 0);
    allocations = locks = 0;
    record(9999);
    EXPECT(allocations == 0 && locks == 0);
    EXPECT(has(profile.summary(), " 10000 ") && has(profile.summary(), "29900 older events"));
    const fatwood::Profile second;
    EXPECT(false);
  } catch (const fatwood::Error& error) {
    EXPECT(error.status() == FATWOOD_FAILED && has(error.what(), "already running"));
  }
  EXPECT(has(contents(path), R"("name":"not \\xff UTF-8")"));
}
