// Where the rows of a packed sequence lie in the padded one, whose steps and batch are flattened.
// Plain indexing then packs and pads, on any device and with gradients.
#include <ATen/ops/_pack_padded_sequence.h>
#include <ATen/ops/arange.h>
#include <torch/library.h>

namespace fatwood::operators {
namespace {

using at::Tensor;

std::tuple<Tensor, Tensor> pack_places(const Tensor& lengths, int64_t steps, int64_t batch) {
  const Tensor on_host = lengths.cpu();
  const auto [places, batch_sizes] = at::_pack_padded_sequence(
      at::arange(steps * batch, at::kLong).view({steps, batch}), on_host, false);
  // Torch does not check this, and makes a sequence that fails later.
  TORCH_CHECK_VALUE(batch_sizes.size(0) <= steps, "One of the lengths is ", batch_sizes.size(0),
                    ", and the padded sequences have ", steps, " steps.");
  return {places, batch_sizes};
}

std::tuple<Tensor, Tensor> packing(const Tensor& lengths, int64_t steps, int64_t batch) {
  const auto [places, batch_sizes] = pack_places(lengths, steps, batch);
  return {places.to(lengths.device()), batch_sizes.to(lengths.device())};
}

std::tuple<Tensor, Tensor> unpacking(const Tensor& batch_sizes, int64_t rows, int64_t batch) {
  const Tensor on_host = batch_sizes.cpu();
  const Tensor lengths = at::arange(batch, at::kLong).lt(on_host.unsqueeze(1)).sum(0);
  const auto [places, expected] = pack_places(lengths, on_host.size(0), batch);
  TORCH_CHECK_VALUE(places.size(0) == rows && expected.equal(on_host),
                    "The batch sizes of a packed sequence do not fit its data.");
  return {places.to(batch_sizes.device()), lengths.to(batch_sizes.device())};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("packing(Tensor lengths, SymInt steps, SymInt batch) -> (Tensor places, Tensor sizes)");
  m.def("unpacking(Tensor sizes, SymInt rows, SymInt batch) -> (Tensor places, Tensor lengths)");
  m.impl("packing", c10::DispatchKey::CompositeExplicitAutograd, &packing);
  m.impl("unpacking", c10::DispatchKey::CompositeExplicitAutograd, &unpacking);
}

}  // namespace fatwood::operators
