#include "csrc/device/backend.h"

#include <atomic>

#include "csrc/build/missing.h"

namespace fatwood::device {
namespace {

// Constant-initialised, so it is ready before any library's static initialisers run.
std::atomic<const Backend*> registered{nullptr};

[[noreturn]] void fail(const char* use) { throw NotBuiltError(use, "CUDA", "cuda"); }

}  // namespace

bool Backend::has_cuda() const { return false; }

std::vector<std::string> Backend::architectures() const { return {}; }

int Backend::device_count() const { return 0; }

std::optional<Stream> Backend::stream_to_time(bool /*may_start_device*/) const {
  fail("Timing a device");
}

std::unique_ptr<Event> Backend::make_event() const { fail("Timing a device"); }

std::unique_ptr<Graph> Backend::capture(const std::function<void()>& /*work*/) const {
  fail("A CUDA graph");
}

bool Backend::is_capturing(int /*device*/) const { return false; }

void Backend::wait_for(int /*device*/, void* /*stream*/) const { fail("A tensor on a GPU"); }

void Backend::push_range(const char* /*name*/) const { fail("An NVTX range"); }

void Backend::pop_range() const { fail("An NVTX range"); }

void Backend::mark(const char* /*name*/) const { fail("An NVTX mark"); }

const Backend& backend() {
  static const Backend without_cuda;
  const Backend* found = registered.load();
  return found ? *found : without_cuda;
}

void register_backend(const Backend* backend) { registered.store(backend); }

}  // namespace fatwood::device
