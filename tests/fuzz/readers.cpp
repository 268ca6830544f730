// libFuzzer's target for the core's readers. What loads is also run, which reaches the kernels.
// READER names the reader, and SOUND a folder of whole artifacts.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <string>

#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/program/print.h"
#include "csrc/program/prune.h"
#include "csrc/storage/checksum.h"
#include "csrc/training/inference.h"
#include "csrc/training/optimizer.h"
#include "csrc/training/state_file.h"
#include "tests/expect.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace {

using namespace fatwood;
using program::Kind;

// A graph may well ask for a huge tensor. Here it does not get one.
struct SmallHost final : Host {
  std::shared_ptr<Memory> allocate(size_t bytes) const override {
    FATWOOD_CHECK_AS(OutOfMemoryError, bytes < 1 << 18, "It is too large for a test.");
    return Host::allocate(bytes);
  }
};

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

// Ones, with 2 for each size that varies.
TensorList inputs_for(const program::Graph& graph) {
  const std::vector<Scalar> symbols(graph.symbols.size(), 2);
  TensorList inputs;
  for (const program::Input& input : graph.stages[0].inputs) {
    Sizes sizes;
    for (const program::Dimension& dimension : input.shape) {
      sizes.push_back(dimension.size.evaluate(symbols).integer());
    }
    inputs.push_back(full(sizes, 1, input.type));
  }
  return inputs;
}

void use_artifacts(const std::string& path, std::string_view name) {
  const auto file = [&](std::string wanted) {
    return name == wanted ? path : getenv("SOUND") + wanted;
  };
  const auto state =
      std::make_shared<training::Checkpoint>(training::load_state(file("checkpoint")));
  training::Module module(file("training_model.fw"), state, file("eval_model.fw"), kCpu);
  training::Optimizer optimizer(file("optimizer_model.fw"), module);
  module.train_step(inputs_for(module.training_graph()));
  optimizer.step();
  module.eval_step(inputs_for(*module.eval_program().graph));
}

void use(const program::Stored& stored) {
  executor::Session(stored, kCpu).call(inputs_for(*stored.graph));
}

// The graph and its ops alone, since a change to their lengths would not get past the container. A
// whole program serves as a seed.
void read_graph(const std::string& bytes) {
  const size_t ops = bytes.rfind("{\"", bytes.find("\":{\"arguments\""));
  const size_t start = bytes.find("{\"kind\"");
  FATWOOD_CHECK(ops != bytes.npos && start != bytes.npos, "It has no graph.");
  const auto text_from = [&](size_t first, size_t other) {
    return bytes.substr(
        first, std::min(bytes.find('\0', first), other > first ? other : bytes.npos) - first);
  };
  const program::Operators operators(storage::Json::parse(text_from(ops, start)));
  const program::Graph graph(text_from(start, ops), operators);
  program::show_graph(storage::Json::parse(graph.text));
  program::prune(graph);
  storage::Tensors weights;
  for (const program::Weight& weight : graph.weights) {
    weights[weight.name] = full(weight.shape, 1, weight.type);
  }
  if (graph.kind == Kind::kInference) {
    return use({graph, weights});
  }
  if (graph.kind == Kind::kEvaluation) {
    training::inference_graph(graph, {});
  }
  const std::string path = std::string(getenv("TEST_TMPDIR")) + "/graph";
  program::save({graph, weights}, path);
  use_artifacts(path, graph.kind == Kind::kTraining     ? "training_model.fw"
                      : graph.kind == Kind::kEvaluation ? "eval_model.fw"
                                                        : "optimizer_model.fw");
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  EXPECT(getenv("READER") && getenv("SOUND") && getenv("TEST_TMPDIR"));
  static const SmallHost small;
  install_host(&small);
  return 0;
}

// Half the time it replaces a number, since few other changes leave the JSON whole.
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  constexpr const char* kNumbers[] = {"0",
                                      "1",
                                      "2",
                                      "3",
                                      "4",
                                      "5",
                                      "7",
                                      "-1",
                                      "-2",
                                      "-5",
                                      "64",
                                      "1000",
                                      "0.5",
                                      "null",
                                      "[]",
                                      "4294967296",
                                      "9223372036854775807",
                                      "-9223372036854775808"};
  std::mt19937 random(seed);
  std::string text(data, size);
  const size_t first = text.find_first_of("0123456789", random() % (size + 1));
  if (random() % 2 || first == text.npos) {
    return LLVMFuzzerMutate(data, size, most);
  }
  text.replace(first, text.find_first_not_of("0123456789", first) - first,
               kNumbers[random() % std::size(kNumbers)]);
  return text.copy(data, most);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::string_view reader = getenv("READER");
  const std::string bytes(data, size);
  try {
    if (reader == "graph") {
      read_graph(bytes);
    } else if (reader == "checkpoint") {
      use_artifacts(file_with(sealed(bytes)), "checkpoint");
    } else {
      use(program::load(file_with(sealed(bytes)), Kind::kInference));
    }
  } catch (const files::FormatError&) {
  } catch (const Error&) {
  }
  return 0;
}
