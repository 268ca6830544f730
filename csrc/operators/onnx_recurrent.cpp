// fatwood::onnx_recurrent: the forms of ONNX's RNN, GRU and LSTM that torch's layers lack. Where
// FloatLayer does not run it, it is a loop of torch's ops, which autograd differentiates.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/elu.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/threshold.h>

#include <map>

#include "csrc/operators/float_layer.h"
#include "csrc/operators/tape.h"

namespace fatwood::operators {
namespace {

using at::Tensor;

enum Argument {
  kInput,
  kH,
  kC,
  kW,
  kR,
  kB,
  kPeepholes,
  kLengths,
  kCell,
  kReversed,
  kActivations,
  kAlphas,
  kBetas,
  kClip,
  kLinearBeforeReset,
  kInputForget,
};

struct Activation {
  std::string_view name;
  Tensor (*function)(const Tensor& x, double alpha, double beta);
  double alpha, beta;

  Tensor operator()(const Tensor& x) const { return function(x, alpha, beta); }
};

Activation activation_at(Arguments arguments, size_t index) {
  using X = const Tensor&;
  static const std::map<std::string, decltype(Activation::function)> kFunctions = {
      {"affine", [](X x, double a, double b) { return x * a + b; }},
      {"elu", [](X x, double a, double) { return at::elu(x, a); }},
      {"hardsigmoid", [](X x, double a, double b) { return (x * a + b).clamp(0, 1); }},
      {"leakyrelu", [](X x, double a, double) { return at::leaky_relu(x, a); }},
      {"relu", [](X x, double, double) { return x.relu(); }},
      {"scaledtanh", [](X x, double a, double b) { return (x * b).tanh() * a; }},
      {"sigmoid", [](X x, double, double) { return x.sigmoid(); }},
      {"softplus", [](X x, double, double) { return at::softplus(x); }},
      {"softsign", [](X x, double, double) { return x / (x.abs() + 1); }},
      {"tanh", [](X x, double, double) { return x.tanh(); }},
      {"thresholdedrelu", [](X x, double a, double) { return at::threshold(x, a, 0); }},
  };
  const auto item = [&](Argument list) { return arguments[list].toListRef().at(index); };
  const auto found = kFunctions.find(item(kActivations).toStringRef());
  TORCH_CHECK_VALUE(found != kFunctions.end(), "There is no activation ", item(kActivations), ".");
  return {found->first, found->second, item(kAlphas).toDouble(), item(kBetas).toDouble()};
}

// One direction. A step takes the projected input and the states, and gives the next states.
class Cell {
 public:
  Cell(Arguments arguments, int64_t direction)
      : clip_(arguments[kClip].toOptional<double>()),
        linear_before_reset_(arguments[kLinearBeforeReset].toBool()),
        input_forget_(arguments[kInputForget].toBool()),
        w_(arguments[kW].toTensor()[direction]),
        r_(arguments[kR].toTensor()[direction]),
        size_(r_.size(1)) {
    const std::string_view name = arguments[kCell].toStringView();
    TORCH_CHECK_VALUE(name == "rnn" || name == "gru" || name == "lstm",
                      "There is no recurrent cell `", name, "`.");
    const int64_t count = name == "rnn" ? 1 : name == "gru" ? 2 : 3;
    for (int64_t i = 0; i < count; ++i) {
      f_.push_back(activation_at(arguments, direction * count + i));
    }
    if (const Tensor b = tensor_or_none(arguments[kB]); b.defined()) {
      w_bias_ = b[direction].slice(0, 0, w_.size(0));
      r_bias_ = b[direction].slice(0, w_.size(0));
    }
    if (const Tensor peepholes = tensor_or_none(arguments[kPeepholes]); peepholes.defined()) {
      peepholes_ = peepholes[direction].unflatten(0, {3, size_}).unbind();
    }
    if (count == 2) {
      gru_r_ = r_.split_with_sizes({2 * size_, size_});
      gru_bias_ = r_bias_.defined() ? r_bias_.split_with_sizes({2 * size_, size_}) : Tensors(2);
    }
  }

  // Adds this direction, if it has the usual activations and nothing more.
  void add_to(FloatLayer& layer, bool is_reversed) const {
    using enum FloatLayer::Cell;
    std::string names;
    for (const Activation& activation : f_) {
      names += std::string(activation.name) + " ";
    }
    const bool is_usual =
        names == "tanh " || names == "sigmoid tanh " || names == "sigmoid tanh tanh ";
    if (is_usual && !clip_ && !input_forget_ && peepholes_.empty()) {
      layer.cell = f_.size() == 1         ? kTanh
                   : f_.size() == 3       ? kLstm
                   : linear_before_reset_ ? kGru
                                          : kGruThatResetsFirst;
      layer.directions.push_back({w_, r_, w_bias_, r_bias_, is_reversed});
    }
  }

  Tensor project(const Tensor& input) const { return at::linear(input, w_, w_bias_); }

  Tensors step(const Tensor& x, const Tensors& states) const {
    const Tensor h = states[0].to(r_.dtype());  // In mixed precision, states are kept wider.
    if (f_.size() == 2) {
      return {gru(x, h, states[0])};
    }
    const Tensor sums = x + at::linear(h, r_, r_bias_);
    return f_.size() == 1 ? Tensors{gate(0, sums)} : lstm(sums.chunk(4, 1), states.at(1));
  }

 private:
  Tensor gate(size_t index, const Tensor& x) const {
    return f_[index](clip_ ? x.clamp(-*clip_, *clip_) : x);
  }

  Tensor gru(const Tensor& x, const Tensor& h, const Tensor& old) const {
    const auto recur = [&](const Tensor& state, size_t part) {
      return at::linear(state, gru_r_[part], gru_bias_[part]);
    };
    const Tensors parts = x.split_with_sizes({2 * size_, size_}, 1);
    const Tensors gates = gate(0, parts[0] + recur(h, 0)).chunk(2, 1);
    const Tensor &keep = gates[0], &reset = gates.at(1);
    const Tensor recalled = linear_before_reset_ ? reset * recur(h, 1) : recur(reset * h, 1);
    const Tensor fresh = gate(1, parts[1] + recalled);
    return fresh.addcmul(keep, old - fresh);
  }

  Tensors lstm(const Tensors& sums, const Tensor& old) const {
    const auto peeping = [&](size_t index, const Tensor& memory) {
      const Tensor& sum = sums.at(index);
      return gate(0, peepholes_.empty() ? sum : sum.addcmul(peepholes_[index], memory));
    };
    const Tensor enter = peeping(0, old);
    const Tensor forget = input_forget_ ? 1 - enter : peeping(2, old);
    const Tensor memory = (forget * old).addcmul(enter, gate(1, sums.at(3)));
    return {peeping(1, memory) * f_[2](memory), memory};
  }

  std::optional<double> clip_;
  bool linear_before_reset_, input_forget_;
  Tensor w_, r_, w_bias_, r_bias_;
  int64_t size_;
  std::vector<Activation> f_;
  Tensors peepholes_, gru_r_, gru_bias_;
};

// [steps, batch, 1]: whether a sequence has that step.
Tensor steps_within(const Tensor& lengths, int64_t steps) {
  TORCH_CHECK_VALUE((lengths.ge(0) & lengths.le(steps)).all().item<bool>(),
                    "Each of sequence_lens must be from 0 to ", steps, ", the input's length.");
  return at::arange(steps, lengths.options()).view({steps, 1, 1}).lt(lengths.unsqueeze(1));
}

Tensors onnx_recurrent(Arguments arguments) {
  Tensor input = arguments[kInput].toTensor(), within;
  Tensor h = arguments[kH].toTensor(), c = tensor_or_none(arguments[kC]);
  const int64_t steps = input.size(0);
  TORCH_CHECK_VALUE(steps > 0, "A recurrent layer needs a sequence of at least one step.");
  if (!arguments[kLengths].isNone()) {
    within = steps_within(arguments[kLengths].toTensor(), steps);
    input = input.where(within, 0);  // A NaN in the padding would reach the gradients.
    // As in onnxruntime, a sequence without steps ends in zeros.
    h = h.where(within[0], 0);
    c = c.defined() ? c.where(within[0], 0) : c;
  }

  std::vector<Cell> cells;
  const c10::List<bool> reversed = arguments[kReversed].toBoolList();
  FloatLayer layer{};
  layer.has_onnx_gates = true;
  layer.lengths = tensor_or_none(arguments[kLengths]);
  for (int64_t direction = 0; direction < h.size(0); ++direction) {
    cells.emplace_back(arguments, direction).add_to(layer, reversed.get(direction));
  }
  if (layer.directions.size() == cells.size() && FloatLayer::takes(input, h) &&
      !c10::GradMode::is_enabled()) {
    return layer.run(input, h, c);
  }

  Tensors outputs, lasts[2];
  for (int64_t direction = 0; direction < h.size(0); ++direction) {
    const Cell& cell = cells[direction];
    const Tensors projected = cell.project(input).unbind();
    Tensors states = c.defined() ? Tensors{h[direction], c[direction]} : Tensors{h[direction]};
    Tensors rows(steps);
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t t = reversed.get(direction) ? steps - 1 - i : i;
      const Tensors next = cell.step(projected[t], states);
      for (size_t k = 0; k < states.size(); ++k) {
        states[k] = within.defined() ? next.at(k).where(within[t], states[k]) : next.at(k);
      }
      rows[t] = states[0];
    }
    outputs.push_back(at::stack(rows));
    for (size_t k = 0; k < states.size(); ++k) {
      lasts[k].push_back(states[k]);
    }
  }
  const Tensor output = at::cat(outputs, 2).to(h.dtype());
  return {within.defined() ? output.where(within, 0) : output, at::stack(lasts[0]).to(h.dtype()),
          c.defined() ? at::stack(lasts[1]).to(c.dtype()) : h.new_empty({h.size(0), h.size(1), 0})};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  define_taped(m, "onnx_recurrent",
               "Tensor input, Tensor h, Tensor? c, Tensor w, Tensor r, Tensor? b, "
               "Tensor? peepholes, Tensor? lengths, str cell, bool[] reversed, str[] activations, "
               "float[] alphas, float[] betas, float? clip, bool linear_before_reset, "
               "bool input_forget",
               "Tensor output, Tensor last_h, Tensor last_c", onnx_recurrent);
}

}  // namespace fatwood::operators
