// Trains the artifacts in a folder, then serves the result, and prints each loss and each sum of
// outputs. The other arguments are programs that return a batch and its labels.
#include <cstdio>

#include "csrc/executor/program.h"
#include "csrc/training/optimizer.h"
#include "csrc/training/state_file.h"

using namespace fatwood;

static executor::Program load(const std::string& path) {
  return {program::load(path, program::Kind::kInference), at::kCPU};
}

int main(int argc, char** argv) {
  const std::string folder = std::string(argv[1]) + "/";
  std::vector<training::TensorList> batches;
  for (int i = 2; i < argc; ++i) {
    batches.push_back(load(argv[i]).run({}));
  }

  const auto state =
      std::make_shared<training::Checkpoint>(training::load_state(folder + "checkpoint"));
  training::Module module(folder + "training_model.fw", state, folder + "eval_model.fw", at::kCPU);
  training::Optimizer optimizer(folder + "optimizer_model.fw", module);
  for (const auto& batch : batches) {
    std::printf("%.9g\n", module.train_step(batch)[0].item<double>());
    optimizer.step();
    module.lazy_reset_grad();
  }

  module.export_for_inference(folder + "model.fw", {});
  const executor::Program served = load(folder + "model.fw");
  for (const auto& batch : batches) {
    std::printf("%.9g\n", served.run({batch[0]})[0].abs().sum().item<double>());
  }
}
