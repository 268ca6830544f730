#include "csrc/libtorch/generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

namespace fatwood::libtorch {
namespace {

std::mutex loans;

void swap_states(at::Generator& ours, at::Generator& shared) {
  const std::lock_guard lock(shared.mutex());
  const at::Tensor state = shared.get_state();
  shared.set_state(ours.get_state());
  ours.set_state(state);
}

}  // namespace

at::Generator generator_of(Random& random, c10::Device device) {
  if (!random.provided) {
    random.provided = std::make_shared<at::Generator>(
        device.is_cpu() ? at::detail::createCPUGenerator()
                        : at::detail::getCUDAHooks().getNewGenerator(device.index()));
  }
  auto& generator = *static_cast<at::Generator*>(random.provided.get());
  if (std::exchange(random.is_new, false)) {
    generator.set_current_seed(random.seed());
  }
  return generator;
}

GeneratorLoan::GeneratorLoan(at::Generator generator)
    : lock_(loans),
      lent_(std::move(generator)),
      default_(at::globalContext().defaultGenerator(lent_.device())) {
  swap_states(lent_, default_);
}

GeneratorLoan::~GeneratorLoan() { swap_states(lent_, default_); }

}  // namespace fatwood::libtorch
