// One rank's programs, on the pieces of the weights that it holds.
#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/bindings/tensors.h"
#include "csrc/executor/device.h"
#include "csrc/executor/session.h"

namespace fatwood::bindings {
namespace {

using executor::Session;

struct RankProgram {
  RankProgram(const program::Stored& stored, Device device, const storage::Tensors& held)
      : session(stored, device) {
    session.bind([&](const program::Weight& weight) {
      program::check_fits(weight, held.at(weight.name), "the checkpoint");
      return held.at(weight.name);
    });
  }

  Session session;
};

// One way through a program's stages. A pipeline has several under way at once.
class RankRun {
 public:
  RankRun(std::shared_ptr<RankProgram> program, int64_t seed)
      : program_(std::move(program)), run_(program_->session.start(seed)) {}

  // A weight's gradient may lie in the program's own memory, and lasts only until its next run.
  TensorList next_stage(const std::vector<std::variant<Tensor, int64_t, double>>& given) {
    TensorList tensors;
    std::vector<Scalar> numbers;
    for (const auto& input : given) {
      if (const Tensor* tensor = std::get_if<Tensor>(&input)) {
        tensors.push_back(*tensor);
      } else {
        numbers.push_back(input.index() == 1 ? Scalar(std::get<1>(input))
                                             : Scalar(std::get<2>(input)));
      }
    }
    return run_.next({tensors, numbers});
  }

 private:
  std::shared_ptr<RankProgram> program_;
  Session::Run run_;
};

const Registration registration([](py::module_& m) {
  // A run that has failed still waits for its transfers.
  py::class_<RankRun>(m, "RankRun", py::release_gil_before_calling_cpp_dtor())
      .def("next_stage", &RankRun::next_stage, Released());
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
