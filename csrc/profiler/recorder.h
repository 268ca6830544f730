#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/device/backend.h"

namespace fatwood::profiler {

enum class Mode {
  kCpu,   // The host's clock alone.
  kCuda,  // Also the time that the current stream spends in each span.
  kNvtx,  // Also an NVTX range for each span.
};

struct Record {
  std::string name;
  int64_t thread = 0;
  int64_t start_ns = 0;  // Since the recording began.
  int64_t duration_ns = 0;
  std::optional<double> device_ms;
};

struct Recording {
  std::vector<Record> records;  // In the order that the spans ended.
  size_t dropped = 0;           // Spans past the capacity, or lost to a device error.
};

inline constexpr size_t kDefaultCapacity = 1'000'000;

// Starts the process's one recording.
void start(Mode mode, size_t capacity = kDefaultCapacity);

// Ends it. Spans that are still open are left out.
Recording stop();

class Session;

// Records its own lifetime, if a recording is running when it begins.
class Span {
 public:
  explicit Span(std::string_view name);
  ~Span();
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  // Ends the span early. Unlike the destructor, this reports a device's errors.
  void end();

 private:
  std::shared_ptr<Session> session_;
  Record record_;
  std::unique_ptr<device::Event> began_;
};

}  // namespace fatwood::profiler
