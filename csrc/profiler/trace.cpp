#include "csrc/profiler/trace.h"

#include <strings.h>

#include <random>
#include <stdexcept>

#include "csrc/files/text.h"

namespace fatwood::profiler {
namespace {

bool has_suffix(const std::string& path, std::string_view suffix) {
  return path.size() >= suffix.size() &&
         strcasecmp(path.c_str() + path.size() - suffix.size(), suffix.data()) == 0;
}

void check_suffix(const std::string& path) {
  if (has_suffix(path, ".gz") || has_suffix(path, ".zip")) {
    throw std::invalid_argument("Cannot write " + files::printable(path) +
                                ": traces are not compressed. End the name in .pftrace or .json.");
  }
}

}  // namespace

void check_trace_path(const std::string& path) {
  check_suffix(path);
  const files::AtomicFile never_committed(path);
}

void write_trace(const Snapshot& snapshot, const std::string& path) {
  check_suffix(path);
  std::random_device random;
  const uint64_t salt = std::uniform_int_distribution<uint64_t>(1, (1ULL << 52) - 1)(random);
  files::AtomicFile file(path);
  (has_suffix(path, ".json") ? write_chrome : write_perfetto)(snapshot, salt, file);
  file.commit();
}

}  // namespace fatwood::profiler
