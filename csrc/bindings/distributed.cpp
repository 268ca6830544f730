// One rank's programs, on the pieces of the weights that it holds.
#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/executor/device.h"
#include "csrc/executor/executable.h"
#include "csrc/executor/random.h"
#include "csrc/program/file.h"

namespace fatwood::bindings {
namespace {

using executor::Executable;
using Tensors = std::vector<at::Tensor>;

struct RankProgram {
  RankProgram(const program::Stored& stored, c10::Device device, const storage::Tensors& held)
      : executable(stored.graph, device) {
    for (const program::Weight& weight : stored.graph->weights) {
      const auto constant = stored.tensors.find(weight.name);
      weights.push_back(constant == stored.tensors.end()
                            ? held.at(weight.name)
                            : constant->second.to(executable.device_of(weight)));
      program::check_fits(weight, weights.back(), "the checkpoint");
    }
  }

  const Executable executable;
  Tensors weights;
};

// One way through a program's stages. A pipeline has several under way at once.
class RankRun {
 public:
  RankRun(std::shared_ptr<const RankProgram> program, int64_t seed)
      : program_(std::move(program)), run_(program_->executable.start(program_->weights)) {
    if (program_->executable.is_random()) {
      generator_ = executor::make_generator(program_->executable.device(), seed);
    }
  }

  // The results outlive the workspace.
  Tensors next_stage(const std::vector<std::variant<at::Tensor, int64_t, double>>& given) {
    TORCH_CHECK(stage_ < program_->executable.graph().stages.size(), "The run has ended.");
    std::vector<c10::IValue> inputs;
    for (const auto& each : given) {
      std::visit([&](const auto& value) { inputs.emplace_back(value); }, each);
    }
    Tensors outputs = program_->executable.run(stage_++, *run_, inputs, generator_);
    for (at::Tensor& output : outputs) {
      output = run_->holds(output) ? output.clone(at::MemoryFormat::Contiguous) : output;
    }
    return outputs;
  }

 private:
  std::shared_ptr<const RankProgram> program_;
  Executable::Run run_;
  std::optional<at::Generator> generator_;
  size_t stage_ = 0;
};

const Registration registration([](py::module_& m) {
  py::class_<RankRun>(m, "RankRun").def("next_stage", &RankRun::next_stage, Released());
  py::class_<RankProgram, std::shared_ptr<RankProgram>>(m, "RankProgram")
      .def(py::init([](const program::Stored& stored, const std::string& device,
                       const storage::Tensors& held) {
        return std::make_shared<RankProgram>(stored, executor::device_named(device), held);
      }))
      .def("start", [](std::shared_ptr<RankProgram> self, int64_t seed) {
        return std::make_unique<RankRun>(std::move(self), seed);
      });
});

}  // namespace
}  // namespace fatwood::bindings
