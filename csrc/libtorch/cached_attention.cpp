// The definitions, in torch's ops and for any device, of the core's kernels for a key-value cache.
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <torch/library.h>

namespace fatwood::libtorch {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

int64_t count_in(const Tensor& held, int64_t added, int64_t most) {
  const auto count = held.item<int64_t>();
  TORCH_CHECK_VALUE(count >= 0 && count <= most && added <= most - count, "The session holds ",
                    count, " tokens, and ", added, " more would pass its max_length of ", most,
                    ". Reset it, or export the model with a larger max_length.");
  return count;
}

Tensor next_positions(const Tensor& held, const Tensor& tokens, int64_t most) {
  const int64_t first = count_in(held, tokens.size(-1), most);
  return at::arange(first, first + tokens.size(-1), tokens.options()).unsqueeze(0);
}

Tensor cached_attention(const Tensor& query, const Optional& key, const Optional& value,
                        const Tensor& keys, const Tensor& values, const Tensor& held,
                        int64_t window, double scale, double cap) {
  const int64_t added = key ? query.size(2) : 0, first = count_in(held, added, keys.size(0));
  TORCH_CHECK_VALUE(first + added > 0, "The session holds no encoder's output. Call its entry ",
                    "point `encode` first.");
  if (key) {
    keys.narrow(0, first, added).copy_(key->squeeze(0).transpose(0, 1));
    values.narrow(0, first, added).copy_(value.value().squeeze(0).transpose(0, 1));
  }
  const auto heads_of = [&](const Tensor& cache) {
    return cache.narrow(0, 0, first + added).transpose(0, 1).unsqueeze(1);
  };
  Tensor scores = query.squeeze(0).unflatten(0, {keys.size(1), -1}).matmul(heads_of(keys).mT());
  scores = cap != 0 ? scores.mul(scale / cap).tanh().mul(cap) : scores.mul(scale);
  if (key) {
    const Tensor places = at::arange(first + added, held.options());
    const Tensor distance = places.narrow(0, first, added).unsqueeze(1).sub(places);
    scores.masked_fill_(distance.lt(0).logical_or(distance.ge(window ? window : INT64_MAX)),
                        -INFINITY);
  }
  const Tensor sums = scores.softmax(-1).matmul(heads_of(values));
  return sums.flatten(0, 1).transpose(0, 1).unsqueeze(0).contiguous();
}

}  // namespace

// Both read a count on the host, which a CUDA graph would not do again.
TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("next_positions(Tensor held, Tensor tokens, int max_length) -> Tensor",
        {at::Tag::cudagraph_unsafe});
  m.def(
      "cached_attention(Tensor query, Tensor? key, Tensor? value, Tensor(a!) keys, "
      "Tensor(b!) values, Tensor held, int window, float scale, float cap) -> Tensor",
      {at::Tag::cudagraph_unsafe});
}

TORCH_LIBRARY_IMPL(fatwood, CompositeExplicitAutograd, m) {
  m.impl("next_positions", &next_positions);
  m.impl("cached_attention", &cached_attention);
}

}  // namespace fatwood::libtorch
