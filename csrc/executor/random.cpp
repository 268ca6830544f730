#include "csrc/executor/random.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

namespace fatwood::executor {
namespace {

std::mutex loans;

void swap_states(at::Generator& ours, at::Generator& shared) {
  const std::lock_guard lock(shared.mutex());
  const at::Tensor state = shared.get_state();
  shared.set_state(ours.get_state());
  ours.set_state(state);
}

}  // namespace

at::Generator make_generator(c10::Device device, uint64_t seed) {
  if (device.is_cpu()) {
    return at::detail::createCPUGenerator(seed);
  }
  at::Generator generator = at::detail::getCUDAHooks().getNewGenerator(device.index());
  generator.set_current_seed(seed);
  return generator;
}

GeneratorLoan::GeneratorLoan(at::Generator generator)
    : lock_(loans),
      lent_(std::move(generator)),
      default_(at::globalContext().defaultGenerator(lent_.device())) {
  swap_states(lent_, default_);
}

GeneratorLoan::~GeneratorLoan() { swap_states(lent_, default_); }

}  // namespace fatwood::executor
