#include <cmath>
#include <fatwood/training.hpp>

#include "tests/expect.h"

using Names = std::vector<std::string>;

int main() {
  const std::string folder = "tests/training/version_1/";
  fatwood::CheckpointState state(folder + "checkpoint");
  fatwood::Module module(folder + "training_model.fw", state, folder + "eval_model.fw");
  fatwood::Optimizer optimizer(folder + "optimizer_model.fw", module);
  EXPECT(module.input_names() == (Names{"input", "labels"}));
  EXPECT(module.output_names(false) == Names{"loss"});
  EXPECT(state.parameter_names().back() == "1.bias");

  const float x[] = {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1};
  const int64_t labels[] = {0, 1, 1, 1};
  const auto step = [&] {
    module.lazy_reset_grad();
    return *module.train_step({{x, {4, 3}}, {labels, {4}}})[0].data<float>();
  };

  // A difference quotient is the oracle for the gradient.
  const fatwood::Tensor start = module.parameters(true);
  const float loss = step();
  const float gradient = *state.gradient("1.bias").data<float>();
  const fatwood::Tensor bias = state.parameter("1.bias");
  const float moved[] = {bias.data<float>()[0] + 0.01f, bias.data<float>()[1]};
  state.set_parameter("1.bias", {moved, {2}});
  EXPECT(std::abs((step() - loss) / 0.01f - gradient) < 0.003f && std::abs(gradient) > 0.006f);
  module.set_parameters(true, start);
  EXPECT(step() == loss);

  optimizer.set_learning_rate(0.1);
  fatwood::LinearLRScheduler scheduler(optimizer, 0, 200, 0.1);
  for (int i = 0; i < 99; ++i) {
    step();
    optimizer.step();
    scheduler.step();
  }
  EXPECT(step() < loss / 20 && optimizer.learning_rate() == 0.05);
  fatwood::CosineLRScheduler(optimizer, 0, 150, 0.1).step();
  EXPECT(std::abs(optimizer.learning_rate() - 0.025) < 1e-9);
  fatwood::ConstantLRScheduler(optimizer, 200, 0.1).step();
  EXPECT(optimizer.learning_rate() == 0.05);

  const std::string saved = std::string(getenv("TEST_TMPDIR")) + "/saved";
  state.set_int("i", 3);
  state.set_float("f", 0.25);
  state.set_string("s", "text");
  state.save(saved, true);
  fatwood::CheckpointState again(saved);
  EXPECT(again.get_int("i") == 3 && again.get_float("f") == 0.25 &&
         again.get_string("s") == "text");
  EXPECT(!again.has_property("absent"));

  try {
    module.export_for_inference(saved, {"absent"});
  } catch (const fatwood::Error& error) {
    return error.status() == FATWOOD_INVALID_ARGUMENT ? 0 : 1;
  }
  return 1;
}
