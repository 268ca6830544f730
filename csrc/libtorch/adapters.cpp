#include "csrc/libtorch/adapters.h"

#include <ATen/ops/lstm.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <numeric>

#include "csrc/libtorch/autograd.h"

namespace fatwood::libtorch {
namespace {

using at::Tensor;
using torch::jit::Stack;
using Tensors = std::vector<Tensor>;

Tensors tensors_at(const Stack& stack, size_t first, size_t count) {
  Tensors tensors;
  for (size_t i = first; i < first + count; ++i) {
    tensors.push_back(stack[i].isNone() ? Tensor() : stack[i].toTensor());
  }
  return tensors;
}

// Runs `function` again under autograd, since what its own backward pass needs was not kept.
template <typename Function>
Tensors differentiate(Function function, Tensors inputs, const Tensors& seeds) {
  const WithAutograd recording;
  for (Tensor& input : inputs) {
    input = leaf_of(input, true);
  }
  return gradients_of(function(inputs), seeds, inputs);
}

// `settings` are dropout_p, is_causal, attn_mask and scale.
Tensor attend(const Tensors& qkv, const c10::IValue* settings) {
  // The CPU's kernel takes a mask that is wider than the queries, and CUDA's do not.
  const std::optional<Tensor> mask = settings[2].toOptional<Tensor>();
  const at::ScalarType own = qkv[0].scalar_type();
  const at::ScalarType type = mask ? c10::promoteTypes(own, mask->scalar_type()) : own;
  const Tensor output = at::scaled_dot_product_attention(
      qkv[0].to(type), qkv[1].to(type), qkv[2].to(type), mask ? mask->to(type) : mask,
      settings[0].toDouble(), settings[1].toBool(), settings[3].toOptional<double>(),
      qkv[0].size(1) != qkv[1].size(1));
  return output.to(own);
}

void attention(const c10::OperatorHandle&, Stack& stack) {
  const Tensor output = attend(tensors_at(stack, 0, 3), &stack[3]);
  stack = {output, output.new_empty(0)};
}

void attention_backward(const c10::OperatorHandle&, Stack& stack) {
  const auto function = [&](const Tensors& qkv) { return Tensors{attend(qkv, &stack[6])}; };
  const Tensors gradients =
      differentiate(function, tensors_at(stack, 1, 3), tensors_at(stack, 0, 1));
  stack.assign(gradients.begin(), gradients.end());
}

// Files of version 1 hold oneDNN's LSTM. `all` is the input, four weights and two states.
Tensors recur(const Tensors& all, bool reverse, bool has_biases, bool train) {
  const auto in_order = [&](const Tensor& steps) { return reverse ? steps.flip(0) : steps; };
  const auto as_state = [&](const Tensor& state) { return state.reshape({1, all[0].size(1), -1}); };
  const auto [output, h, c] = at::lstm(in_order(all[0]), {as_state(all[5]), as_state(all[6])},
                                       at::TensorList(all).slice(1, has_biases ? 4 : 2), has_biases,
                                       1, 0, train, false, false);
  return {in_order(output), h.reshape_as(all[5]), c.reshape_as(all[6])};
}

void lstm(const c10::OperatorHandle&, Stack& stack) {
  const Tensors all = recur(tensors_at(stack, 0, 7), stack[7].toBool(), stack[12].toBool(), false);
  stack = {all[0], all[1], all[2], all[0].new_empty(0)};
}

void lstm_backward(const c10::OperatorHandle&, Stack& stack) {
  const auto function = [&](const Tensors& all) {
    return recur(all, stack[13].toBool(), stack[17].toBool(), true);
  };
  const Tensors gradients =
      differentiate(function, tensors_at(stack, 0, 7), tensors_at(stack, 10, 3));
  stack.assign(gradients.begin(), gradients.end());
}

// The CPU's norms take an input of 16 bits with weights of 32, and CUDA's want one type. So they
// run in float32, as autocast has them do on CUDA. Statistics and weights' gradients stay in it.
template <size_t kInput, size_t... kWeights>
void in_one_type(const c10::OperatorHandle& op, Stack& stack) {
  const at::ScalarType type = stack[kInput].toTensor().scalar_type();
  const auto is_float = [](const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() && value.toTensor().dtype() == at::kFloat;
  };
  const bool is_mixed = c10::isReducedFloatingType(type) && (is_float(stack[kWeights]) || ...);
  for (size_t i = 0; is_mixed && i < stack.size(); ++i) {
    if (stack[i].isTensor() && stack[i].toTensor().defined()) {
      stack[i] = stack[i].toTensor().to(at::kFloat);
    }
  }
  op.callBoxed(stack);
  if (is_mixed && is_float(stack[0])) {
    stack[0] = stack[0].toTensor().to(type);
  }
}

// Torch's batch_norm keeps an empty input from its kernels, which would divide by zero. The result
// is then empty, and statistics stay as they are.
void batch_norm(const c10::OperatorHandle& op, Stack& stack) {
  const Tensor input = stack[0].toTensor();
  if (input.numel() > 0) {
    return op.callBoxed(stack);
  }
  stack = {input.clone()};
  while (stack.size() < op.schema().returns().size()) {
    stack.emplace_back(input.new_zeros(input.size(1)));
  }
}

template <size_t kInput>
void batch_norm_backward(const c10::OperatorHandle& op, Stack& stack) {
  const Tensor input = stack[kInput].toTensor(), weight = tensors_at(stack, 2, 1)[0];
  if (input.numel() > 0) {
    return op.callBoxed(stack);
  }
  const Tensor zeros = (weight.defined() ? weight : input).new_zeros(input.size(1));
  stack = {input.clone(), zeros, zeros.clone()};
}

// Torch has no kernel for it on the CPU.
void rms_norm_backward(const c10::OperatorHandle&, Stack& stack) {
  const Tensors given = tensors_at(stack, 0, 2), factors = tensors_at(stack, 3, 2);
  const Tensor &gradient = given[0], &scale = factors[0], &weight = factors[1];
  std::vector<int64_t> dims(stack[2].toIntList().size());
  std::iota(dims.begin(), dims.end(), -std::ssize(dims));
  const Tensor normalised = given[1].mul(scale);
  const Tensor slope = weight.defined() ? gradient.mul(weight) : gradient;
  const Tensor along = normalised.mul(slope.mul(normalised).mean(dims, true));
  const bool wants_weight = weight.defined() && stack[5].toBoolList().get(1);
  stack = {slope.sub(along).mul_(scale),
           wants_weight ? gradient.mul(normalised).sum_to_size(weight.sizes()) : Tensor()};
}

// oneDNN's LSTM keeps the workspace for its backward pass only in grad mode.
void in_grad_mode(const c10::OperatorHandle& op, Stack& stack) {
  const c10::AutoGradMode mode(true);
  op.callBoxed(stack);
}

// It reads the last dimension as if it were dense, and its caller in torch sees to that.
template <size_t kFirst, size_t kCount>
void with_dense_rows(const c10::OperatorHandle& op, Stack& stack) {
  for (size_t i = kFirst; i < kFirst + kCount; ++i) {
    if (stack[i].toTensor().stride(-1) != 1) {
      stack[i] = stack[i].toTensor().contiguous();
    }
  }
  op.callBoxed(stack);
}

// It starts from a copy of all the memory that its first argument lies in, such as a workspace.
void with_own_memory(const c10::OperatorHandle& op, Stack& stack) {
  if (const Tensor first = stack[0].toTensor(); first.storage().nbytes() > first.nbytes()) {
    stack[0] = first.clone();
  }
  op.callBoxed(stack);
}

}  // namespace

Adapter adapter_for(const Schema& op, c10::DeviceType device, bool has_backward) {
  const bool on_cpu = device == c10::kCPU;
  if (op.name == "aten::mkldnn_rnn_layer") {
    return !on_cpu ? lstm : has_backward ? in_grad_mode : nullptr;
  }
  if (op.name == "aten::mkldnn_rnn_layer_backward") {
    return on_cpu ? nullptr : lstm_backward;
  }
  if (op.name == "aten::_scaled_dot_product_flash_attention_for_cpu") {
    return on_cpu ? with_dense_rows<0, 3> : attention;
  }
  if (op.name == "aten::_scaled_dot_product_flash_attention_for_cpu_backward") {
    return on_cpu ? with_dense_rows<1, 3> : attention_backward;
  }
  if (op.name == "aten::native_layer_norm") {
    return on_cpu ? nullptr : in_one_type<0, 2, 3>;
  }
  if (op.name == "aten::native_layer_norm_backward") {
    return on_cpu ? nullptr : in_one_type<1, 5, 6>;
  }
  if (op.name == "aten::_fused_rms_norm_backward") {
    return on_cpu ? rms_norm_backward : nullptr;
  }
  if (op.name == "aten::native_group_norm") {
    return on_cpu ? nullptr : in_one_type<0, 1, 2>;
  }
  if (op.name == "aten::native_group_norm_backward") {
    return on_cpu ? nullptr : in_one_type<1, 2, 4>;
  }
  if (op.name == "aten::native_batch_norm" || (op.name == "aten::cudnn_batch_norm" && !on_cpu)) {
    return batch_norm;
  }
  if (op.name == "aten::native_batch_norm_backward") {
    return batch_norm_backward<1>;
  }
  if (op.name == "aten::cudnn_batch_norm_backward") {
    return on_cpu ? nullptr : batch_norm_backward<0>;
  }
  if (op.name == "aten::copy" || op.name == "aten::diagonal_scatter" ||
      op.name == "aten::select_scatter" || op.name == "aten::slice_scatter") {
    return with_own_memory;
  }
  return nullptr;
}

}  // namespace fatwood::libtorch
