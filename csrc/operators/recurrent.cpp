// fatwood::recurrent: one layer of torch's RNN, GRU or LSTM, in one direction or both. Where
// FloatLayer does not run it, torch chooses among oneDNN, cuDNN and its own loop as it runs.
#include <ATen/autocast_mode.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/rnn_relu.h>
#include <ATen/ops/rnn_tanh.h>

#include "csrc/kernels/products/gemm.h"
#include "csrc/operators/float_layer.h"
#include "csrc/operators/tape.h"
#include "csrc/operators/trained_layer.h"

namespace fatwood::operators {
namespace {

using at::Tensor;

// States stay in float32 and products are in the weights' type, if the two differ.
class MixedPrecision {
 public:
  MixedPrecision(c10::DeviceType device, at::ScalarType type)
      : device_(device), type_(at::autocast::get_autocast_dtype(device)) {
    at::autocast::set_autocast_enabled(device, true);
    at::autocast::set_autocast_dtype(device, type);
    at::autocast::set_autocast_cache_enabled(false);
  }
  MixedPrecision(const MixedPrecision&) = delete;
  ~MixedPrecision() {
    at::autocast::set_autocast_cache_enabled(caches_);
    at::autocast::set_autocast_dtype(device_, type_);
  }

 private:
  c10::impl::ForceDispatchKeyGuard restores_keys_;
  c10::DeviceType device_;
  at::ScalarType type_;
  bool caches_ = at::autocast::is_autocast_cache_enabled();
};

// At every call, cuDNN's path advises flatten_parameters(), which a program has no use for.
struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// `call` has the arguments that differ between a packed sequence and a padded one.
template <typename Call>
Tensors run_cell(std::string_view cell, const Tensor& h, const Tensor& c, Call call) {
  if (cell == "lstm") {
    const auto [y, last_h, last_c] =
        call([](const auto&... all) { return at::lstm(all...); }, Tensors{h, c});
    return {y.to(h.dtype()), last_h.to(h.dtype()), last_c.to(c.dtype())};
  }
  const auto layer = [&](const auto&... all) {
    return cell == "gru"        ? at::gru(all...)
           : cell == "rnn_tanh" ? at::rnn_tanh(all...)
                                : at::rnn_relu(all...);
  };
  const auto [y, last] = call(layer, h);
  return {y.to(h.dtype()), last.to(h.dtype()), h.new_empty({h.size(0), h.size(1), 0})};
}

// Null for a form that torch runs as quickly, or that it lacks.
std::optional<FloatLayer> float_layer(std::string_view cell, const Tensor& input,
                                      const Tensors& weights, bool has_biases, int64_t directions) {
  using enum FloatLayer::Cell;
  const int64_t count = has_biases ? 4 : 2;
  if (std::ssize(weights) != count * directions) {
    return std::nullopt;
  }
  // Only large products repay oneDNN for reordering the weights at each call. With a backward
  // pass, they do so only on the processors that it is tuned for.
  const bool is_rival = !c10::GradMode::is_enabled() || kernels::blas_is_tuned();
  if (cell == "lstm" && is_rival && input.dim() == 3 && input.size(1) > 1 &&
      input.size(0) * input.size(1) >= 64 && weights.at(1).size(1) >= 128) {
    return std::nullopt;
  }
  FloatLayer layer{};
  layer.cell = cell == "lstm" ? kLstm : cell == "gru" ? kGru : cell == "rnn_tanh" ? kTanh : kRelu;
  for (int64_t d = 0; d < directions; ++d) {
    const Tensor* own = &weights[d * count];
    layer.directions.push_back(
        {own[0], own[1], has_biases ? own[2] : Tensor(), has_biases ? own[3] : Tensor(), d == 1});
  }
  return layer;
}

Tensors recurrent(Arguments arguments) {
  const Tensor input = arguments[0].toTensor().contiguous();
  const Tensor h = arguments[1].toTensor().contiguous();
  const Tensor c = arguments[2].isNone() ? Tensor() : arguments[2].toTensor().contiguous();
  const Tensors weights = arguments[3].toTensorVector();
  const Tensor batch_sizes =
      arguments[4].isNone() ? Tensor() : arguments[4].toTensor().cpu().contiguous();
  const std::string_view cell = arguments[5].toStringView();
  TORCH_CHECK_VALUE(
      c.defined() ? cell == "lstm" : cell == "gru" || cell == "rnn_tanh" || cell == "rnn_relu",
      "There is no recurrent cell `", cell, "` with those states.");
  const bool has_biases = arguments[6].toBool(), is_bidirectional = h.size(0) == 2;
  const bool keeps_workspace = c10::GradMode::is_enabled();
  if (batch_sizes.defined()) {  // Torch reads them unchecked.
    TORCH_CHECK_VALUE(batch_sizes.numel() > 0 && batch_sizes[0].item<int64_t>() == h.size(1) &&
                          batch_sizes.sum().item<int64_t>() == input.size(0),
                      "The batch sizes of a packed sequence do not fit its data or its states.");
  }

  if (auto layer = float_layer(cell, input, weights, has_biases, h.size(0));
      layer && FloatLayer::takes(input, h)) {
    layer->batch_sizes = batch_sizes;
    return keeps_workspace ? run_with_gradients(*layer, input, h, c) : layer->run(input, h, c);
  }

  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  std::optional<MixedPrecision> mixed;
  if (h.dtype() != input.dtype() || (c.defined() && c.dtype() != input.dtype())) {
    mixed.emplace(input.device().type(), input.scalar_type());
  }
  return run_cell(cell, h, c, [&](auto layer, const auto& states) {
    const int64_t layers = 1;
    const double dropout = 0;
    return batch_sizes.defined() ? layer(input, batch_sizes, states, weights, has_biases, layers,
                                         dropout, keeps_workspace, is_bidirectional)
                                 : layer(input, states, weights, has_biases, layers, dropout,
                                         keeps_workspace, is_bidirectional, /*batch_first=*/false);
  });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  define_taped(m, "recurrent",
               "Tensor input, Tensor h, Tensor? c, Tensor[] weights, Tensor? batch_sizes, "
               "str cell, bool has_biases",
               "Tensor output, Tensor last_h, Tensor last_c", recurrent);
}

}  // namespace fatwood::operators
