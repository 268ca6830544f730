// libFuzzer's target for the readers of files. BUILD.bazel says how to run it.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <string>

#include "csrc/executor/program.h"
#include "csrc/program/print.h"
#include "csrc/program/prune.h"
#include "csrc/storage/checksum.h"
#include "csrc/training/inference.h"
#include "csrc/training/optimizer.h"
#include "csrc/training/state_file.h"
#include "tests/expect.h"

namespace {

using namespace fatwood;
using program::Kind;

const std::string kSound = "tests/training/version_1/";

std::string file_with(const std::string& bytes) {
  static const int file = memfd_create("input", 0);
  EXPECT(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == ssize(bytes));
  return "/proc/self/fd/" + std::to_string(file);
}

// Corrects the header's length and the checksum, or nearly every input would stop at them.
std::string sealed(std::string bytes) {
  constexpr size_t kLength = 8, kDigits = 37, kSummed = kDigits + storage::Checksum::kDigits;
  const size_t end = bytes.find("]}}", kSummed);
  if (end != bytes.npos && bytes[7] == 0) {
    const uint64_t length = std::min(bytes.find_first_not_of(' ', end + 3), bytes.size()) - kLength;
    std::memcpy(bytes.data(), &length, kLength);
    storage::Checksum checksum;
    checksum.add(std::string_view(bytes).substr(kSummed));
    bytes.replace(kDigits, storage::Checksum::kDigits, checksum.digits());
  }
  return bytes;
}

void use_artifacts(const std::string& path, std::string_view name) {
  const auto file = [&](const char* each) { return name == each ? path : kSound + each; };
  const auto state =
      std::make_shared<training::Checkpoint>(training::load_state(file("checkpoint")));
  const training::Module module(file("training_model.fw"), state, file("eval_model.fw"), at::kCPU);
  const training::Optimizer optimizer(file("optimizer_model.fw"), module);
}

void read_checkpoint(const std::string& bytes) {
  use_artifacts(file_with(sealed(bytes)), "checkpoint");
}

void read_program(const std::string& bytes) {
  const executor::Program loaded(program::load(file_with(sealed(bytes)), Kind::kInference),
                                 at::kCPU);
}

// The graph alone, since a change to its length would not get past the container.
void read_graph(const std::string& bytes) {
  const auto graph = std::make_shared<const program::Graph>(bytes.substr(0, bytes.find('\0')));
  program::show_graph(storage::Json::parse(graph->text));
  const executor::Executable executable(graph, at::kCPU);
  program::prune(*graph);
  if (graph->kind == Kind::kEvaluation) {
    training::inference_graph(*graph, {});
  }
  if (graph->kind != Kind::kInference) {
    const std::string path = std::string(getenv("TEST_TMPDIR")) + "/graph";
    program::save({*graph, {}}, path);
    use_artifacts(path, graph->kind == Kind::kTraining     ? "training_model.fw"
                        : graph->kind == Kind::kEvaluation ? "eval_model.fw"
                                                           : "optimizer_model.fw");
  }
}

}  // namespace

// Adds two folders to the arguments: one for what the fuzzer finds, and the seeds.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  EXPECT(getenv("READER") && getenv("TEST_TMPDIR"));
  static std::string found = std::string(getenv("TEST_TMPDIR")) + "/found", seeds = kSound;
  static std::vector<char*> arguments(*argv, *argv + *argc);
  std::filesystem::create_directory(found);
  arguments.insert(arguments.end(), {found.data(), seeds.data()});
  *argc = arguments.size();
  *argv = arguments.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::string_view reader = getenv("READER");
  const std::string bytes(data, size);
  try {
    if (reader == "graph") {  // A whole program serves as a seed: its graph comes last.
      const size_t start = bytes.find("{\"kind\"");
      read_graph(bytes.substr(start == bytes.npos ? 0 : start));
    } else {
      (reader == "checkpoint" ? read_checkpoint : read_program)(bytes);
    }
  } catch (const files::FormatError&) {
  } catch (const c10::ValueError&) {
  }
  return 0;
}
