#include "cuda/fusion/compiler.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "csrc/files/atomic_file.h"
#include "csrc/files/errors.h"
#include "csrc/files/input_file.h"
#include "csrc/profiler/span.h"
#include "csrc/storage/checksum.h"

namespace fatwood::fusion {
namespace {

namespace fs = std::filesystem;

void check(nvrtcResult result) {
  TORCH_CHECK(result == NVRTC_SUCCESS, "NVRTC failed: ", nvrtcGetErrorString(result));
}

std::string read(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                 nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::string run_nvrtc(const std::string& source, int architecture) {
  const profiler::Scope span("NVRTC");
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::ranges::upper_bound(known, architecture);
  TORCH_CHECK(newer != known.begin(), "This CUDA cannot compile for sm_", architecture,
              ". Export with Passes(fuse=False).");
  const bool is_known = newer[-1] == architecture;

  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "fused.cu", 0, nullptr, nullptr));
  const auto destroy = c10::make_scope_exit([&] { nvrtcDestroyProgram(&program); });
  const std::string target = c10::str(is_known ? "-arch=sm_" : "-arch=compute_", newer[-1]);
  const char* const options[] = {"-std=c++17", "--fmad=false", target.c_str()};
  TORCH_CHECK(nvrtcCompileProgram(program, std::size(options), options) == NVRTC_SUCCESS,
              "NVRTC cannot compile a fused op:\n",
              read(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  return is_known ? read(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                  : read(program, nvrtcGetPTXSize, nvrtcGetPTX);
}

std::string checksum_of(std::string_view bytes) {
  storage::Checksum checksum;
  checksum.add(bytes);
  return checksum.digits();
}

// As tools/fetch/store.py finds it. Empty if the process has no home.
fs::path cache_folder() {
  for (const auto& [variable, rest] :
       {std::pair{"FATWOOD_CACHE", "kernels"}, std::pair{"XDG_CACHE_HOME", "fatwood/kernels"},
        std::pair{"HOME", ".cache/fatwood/kernels"}}) {
    if (const char* value = std::getenv(variable); value && *value) {
      return fs::path(value) / rest;
    }
  }
  return {};
}

// A file is its content's checksum, and then the content.
std::optional<std::string> read_cached(const fs::path& path) {
  try {
    const std::string bytes = files::InputFile(path).read_rest();
    const std::string image = bytes.substr(std::min(bytes.size(), storage::Checksum::kDigits));
    return bytes.starts_with(checksum_of(image)) ? std::optional(image) : std::nullopt;
  } catch (const files::AccessError&) {
    return std::nullopt;
  }
}

void write_cached(const fs::path& path, const std::string& image) {
  try {
    fs::create_directories(path.parent_path());
    files::AtomicFile file(path);
    file.write(checksum_of(image) + image);
    file.commit();
  } catch (const std::system_error& error) {
    TORCH_WARN_ONCE("Fatwood cannot keep its kernels, so each process compiles them again (",
                    error.what(), "). Set FATWOOD_CACHE to a folder that it can write to.");
  }
}

}  // namespace

std::string compile(const std::string& source, int architecture) {
  const fs::path folder = cache_folder();
  if (folder.empty()) {
    return run_nvrtc(source, architecture);
  }
  int major = 0, minor = 0;
  check(nvrtcVersion(&major, &minor));
  const fs::path path =
      folder / c10::str(checksum_of(source), "-sm_", architecture, "-nvrtc", major, ".", minor);
  if (auto cached = read_cached(path)) {
    return *std::move(cached);
  }
  const std::string image = run_nvrtc(source, architecture);
  write_cached(path, image);
  return image;
}

}  // namespace fatwood::fusion
