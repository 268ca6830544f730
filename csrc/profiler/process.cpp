#include "csrc/profiler/process.h"

#include <cstdlib>
#include <optional>

#include "csrc/files/text.h"
#include "csrc/system/process.h"

namespace fatwood::profiler {
namespace {

std::optional<std::string> rank() {
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const char* const value = std::getenv(variable);
    const std::string text = value ? value : "";
    if (!text.empty() && text.find_first_not_of("0123456789") == std::string::npos) {
      return text;
    }
  }
  return std::nullopt;
}

void replace_all(std::string& text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

}  // namespace

std::string process_name() {
  const auto number = rank();
  return number ? "rank " + *number : files::valid_utf8(system::program_name());
}

std::string path_for_process(std::string pattern) {
  replace_all(pattern, "{pid}", std::to_string(system::process_id()));
  replace_all(pattern, "{rank}", rank().value_or("0"));
  return pattern;
}

}  // namespace fatwood::profiler
