// Runs the adapters for CUDA on the CPU, with kernels that refuse mixed types as CUDA's do.
#include "csrc/libtorch/adapters.h"

#include <ATen/ATen.h>
#include <torch/library.h>

#include "csrc/libtorch/tensors.h"
#include "tests/expect.h"

namespace {

using at::Tensor;
using fatwood::libtorch::Schema;
using torch::jit::Stack;

const Schema* real = nullptr;

void strictly(const c10::OperatorHandle&, Stack* stack) {
  for (const c10::IValue& value : *stack) {
    EXPECT(!value.isTensor() || value.toTensor().dtype() == stack->front().toTensor().dtype());
  }
  real->handle.callBoxed(stack);
}

TORCH_LIBRARY(sample, m) {
  m.def("strict(...) -> ...");
  m.impl("strict", torch::CppFunction::makeFromBoxedFunction<strictly>());
}

// Returns the results of the CPU's kernel, and then the adapter's. The first `count` must agree.
std::pair<Stack, Stack> compare(const std::string& name, const Stack& arguments, size_t count,
                                double tolerance, const Stack& adapted_arguments = {}) {
  const Schema op(name), strict("sample::strict");
  real = &op;
  Stack expected = arguments, found = adapted_arguments.empty() ? arguments : adapted_arguments;
  const fatwood::libtorch::PlainDispatch plain;
  const auto on_cpu = fatwood::libtorch::adapter_for(op, c10::kCPU, true);
  on_cpu ? on_cpu(op.handle, expected) : op.handle.callBoxed(expected);
  fatwood::libtorch::adapter_for(op, c10::kCUDA, true)(strict.handle, found);
  for (size_t i = 0; i < count; ++i) {
    const Tensor &a = expected[i].toTensor(), &b = found[i].toTensor();
    EXPECT(a.defined() == b.defined());
    EXPECT(!a.defined() || (a.dtype() == b.dtype() && a.allclose(b, tolerance, tolerance)));
  }
  return {expected, found};
}

void test_norms(at::ScalarType type, at::ScalarType weights_type) {
  const Tensor x = at::randn({2, 4, 6}, type), seed = at::randn_like(x);
  const c10::List<bool> all({true, true, true});
  const std::vector<int64_t> row{6};

  Tensor w = at::randn(6, weights_type), b = at::randn(6, weights_type);
  auto [cpu, ours] = compare("aten::native_layer_norm", {x, row, w, b, 1e-5}, 3, 0.02);
  compare("aten::native_layer_norm_backward", {seed, x, row, cpu[1], cpu[2], w, b, all}, 3, 0.05,
          {seed, x, row, ours[1], ours[2], w, b, all});

  w = at::randn(4, weights_type), b = at::randn(4, weights_type);
  std::tie(cpu, ours) = compare("aten::native_group_norm", {x, w, b, 2, 4, 6, 2, 1e-5}, 3, 0.02);
  compare("aten::native_group_norm_backward", {seed, x, cpu[1], cpu[2], w, 2, 4, 6, 2, all}, 3,
          0.05, {seed, x, ours[1], ours[2], w, 2, 4, 6, 2, all});
}

void test_attention(at::ScalarType type, double tolerance) {
  const std::string name = "aten::_scaled_dot_product_flash_attention_for_cpu";
  const Tensor all = at::randn({4, 2, 2, 5, 8}, type), mask = at::randn({5, 5});
  const Stack results =
      compare(name, {all[0], all[1], all[2], 0.0, false, mask, 0.5}, 1, tolerance).first;
  compare(name + "_backward",
          {all[3], all[0], all[1], all[2], results[0], results[1], 0.0, false, mask, 0.5}, 3,
          tolerance);
}

void test_the_lstm_of_version_1(bool reverse) {
  const Stack tensors = {at::randn({5, 2, 3}), at::randn({16, 3}), at::randn({16, 4}),
                         at::randn(16),        at::randn(16),      at::randn({2, 4}),
                         at::randn({2, 4})};
  const std::vector<int64_t> none;
  Stack forward = tensors, backward = tensors;
  torch::jit::push(forward, reverse, none, 2, 4, 1, true, false, false, true);
  const Stack results = compare("aten::mkldnn_rnn_layer", forward, 3, 1e-4).first;
  torch::jit::push(backward, results[0], results[1], results[2], at::randn({5, 2, 4}),
                   at::randn({2, 4}), c10::IValue(), reverse, 2, 4, 1, true, true, false, none,
                   false, results[3]);
  compare("aten::mkldnn_rnn_layer_backward", backward, 7, 1e-4);
}

}  // namespace

int main() {
  at::manual_seed(0);
  test_norms(at::kBFloat16, at::kFloat);
  test_norms(at::kHalf, at::kFloat);
  test_norms(at::kHalf, at::kHalf);
  test_norms(at::kDouble, at::kDouble);
  test_attention(at::kFloat, 1e-4);
  test_attention(at::kBFloat16, 0.05);
  test_the_lstm_of_version_1(false);
  test_the_lstm_of_version_1(true);
}
