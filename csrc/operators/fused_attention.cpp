// fatwood::fused_attention: attention with dropout, whose mask follows from a seed. The core's
// kernel works in tiles. This is its definition in torch's ops, for CUDA and for programs without
// direct kernels. It holds all the scores while it runs.
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/matmul.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include <cmath>

namespace fatwood::operators {
namespace {

using at::Tensor;

Tensor mask_for(const Tensor& key, at::IntArrayRef sizes, double chance) {
  static const auto fused =
      c10::Dispatcher::singleton()
          .findSchemaOrThrow("fatwood::fused", "")
          .typed<std::vector<Tensor>(at::TensorList, c10::ArrayRef<double>, std::string_view)>();
  return fused.call({key.expand(sizes)}, {chance}, "keep(x0, c0); float32(v0)").at(0);
}

// In float32, with a head of keys and of values for each head of queries.
struct Plain {
  Plain(const Tensor& query, const Tensor& key, const Tensor& value, double dropout_p,
        bool is_causal, const std::optional<Tensor>& mask, std::optional<double> given_scale,
        const Tensor& seed) {
    TORCH_CHECK_VALUE(query.dim() == 4 && key.dim() == 4 && key.sizes() == value.sizes() &&
                          key.size(0) == query.size(0) && 0 <= dropout_p && dropout_p < 1 &&
                          (seed.dim() == 0 || seed.sizes() == query.sizes().slice(0, 2)),
                      "Queries of shape ", query.sizes(), " cannot attend to keys of ", key.sizes(),
                      " and values of ", value.sizes(), ", with a dropout of ", dropout_p,
                      " and a seed of ", seed.sizes(), ".");
    group = key.size(1) ? query.size(1) / key.size(1) : 1;
    scale = given_scale.value_or(1 / std::sqrt(query.size(3)));
    q = query.to(at::kFloat);
    k = key.to(at::kFloat).repeat_interleave(group, 1);
    v = value.to(at::kFloat).repeat_interleave(group, 1);
    const Tensor scores = at::matmul(q, k.mT()).mul_(scale);
    if (mask) {
      scores.add_(*mask);
    }
    if (is_causal) {
      const Tensor all = at::ones(scores.sizes().slice(2), scores.options().dtype(at::kBool));
      scores.masked_fill_(all.triu(1), -INFINITY);
    }
    const Tensor sees_nothing = scores.isneginf().all(-1, true);
    weights = scores.softmax(-1).masked_fill_(sees_nothing, 0);
    totals = scores.logsumexp(-1).masked_fill_(sees_nothing.squeeze(-1), 0);

    if (seed.dim() == 0 || seed.numel() == 0) {
      gains = seed.dim() ? weights : mask_for(seed, scores.sizes(), 1 - dropout_p);
    } else {
      std::vector<Tensor> masks;
      for (const Tensor& own : seed.flatten().unbind()) {
        masks.push_back(mask_for(own, scores.sizes().slice(2), 1 - dropout_p));
      }
      gains = at::stack(masks).view_as(scores);
    }
    gains.div_(1 - dropout_p);
  }

  // The gradient of keys or values, from those of their copies.
  Tensor summed(const Tensor& copies, const Tensor& like) const {
    return copies.unflatten(1, {like.size(1), group}).sum(2).to(like.dtype());
  }

  Tensor q, k, v, weights, totals, gains;
  int64_t group;
  double scale;
};

std::tuple<Tensor, Tensor> forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   double dropout_p, bool is_causal,
                                   const std::optional<Tensor>& mask, std::optional<double> scale,
                                   const Tensor& seed) {
  const Plain plain(query, key, value, dropout_p, is_causal, mask, scale, seed);
  return {at::matmul(plain.weights * plain.gains, plain.v).to(query.dtype()), plain.totals};
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& gradient, const Tensor& query,
                                            const Tensor& key, const Tensor& value, const Tensor&,
                                            double dropout_p, bool is_causal,
                                            const std::optional<Tensor>& mask,
                                            std::optional<double> scale, const Tensor& seed) {
  const Plain plain(query, key, value, dropout_p, is_causal, mask, scale, seed);
  const Tensor given = gradient.to(at::kFloat), dropped = plain.weights * plain.gains;
  const Tensor shares = at::matmul(given, plain.v.mT()).mul_(dropped);
  const Tensor slopes = (shares - plain.weights * shares.sum(-1, true)).mul_(plain.scale);
  return {at::matmul(slopes, plain.k).to(query.dtype()),
          plain.summed(at::matmul(slopes.mT(), plain.q), key),
          plain.summed(at::matmul(dropped.mT(), given), value)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def(
      "fused_attention(Tensor query, Tensor key, Tensor value, float dropout_p, bool is_causal, "
      "Tensor? attn_mask, float? scale, Tensor seed) -> (Tensor output, Tensor logsumexp)");
  m.def(
      "fused_attention_backward(Tensor grad_out, Tensor query, Tensor key, Tensor value, "
      "Tensor logsumexp, float dropout_p, bool is_causal, Tensor? attn_mask, "
      "float? scale, Tensor seed) -> (Tensor, Tensor, Tensor)");
  m.impl("fused_attention", c10::DispatchKey::CompositeExplicitAutograd, &forward);
  m.impl("fused_attention_backward", c10::DispatchKey::CompositeExplicitAutograd, &backward);
}

}  // namespace fatwood::operators
