// The negative log-likelihood, of rows of scores and of images.
#include <cstring>

#include "csrc/base/copy.h"
#include "csrc/kernels/layers/formats.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/reduction.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// The arguments that nll_loss and its backward pass share, from `self` on.
struct Labels {
  Labels(const Call& call, size_t first)
      : input(call[first].tensor()),
        target(call[first + 1].tensor()),
        weight(call[first + 2].optional_tensor()),
        reduction(call[first + 3].integer()),
        ignored(call[first + 4].integer()),
        shape(input.sizes(), input.dim() > 1, (input.dim() > 1) + 1) {}

  bool load(const Call& call, bool of_images) {
    if (!kFloats.has(input.type()) ||
        (of_images ? input.dim() != 4 : input.dim() != 1 && input.dim() != 2)) {
      return call.refuse("This loss cannot take scores of ", describe(input), ".");
    }
    Sizes expected(input.sizes());
    expected.erase(input.dim() > 1);
    const bool is_single = input.dim() == 1 && target.sizes() == Ints{1};
    if ((target.sizes() != expected && !is_single) ||
        (target.type() != Type::kInt64 && target.type() != Type::kUInt8)) {
      return call.refuse("Scores of ", describe(input), " need a target of ",
                         describe(Type::kInt64, expected), ", not ", describe(target), ".");
    }
    if (weight && (weight->numel() != shape.middle || weight->type() != input.type())) {
      return call.refuse("Scores of ", describe(input), " cannot have class weights of ",
                         describe(*weight), ".");
    }
    if (!accepts_reduction(call, reduction) ||
        (call.may_decline() &&
         (input.dim() == 1 || weight || reduction == kNone || input.type() != Type::kFloat32 ||
          !input.is_contiguous() || input.numel() == 0 || target.type() != Type::kInt64))) {
      return false;
    }
    dense = contiguous(target, Type::kInt64);
    for (const int64_t label : std::span(dense.data<int64_t>(), dense.numel())) {
      if (label != ignored && (label < 0 || label >= shape.middle)) {
        return call.refuse<IndexError>("The target ", label, " is out of bounds for ", shape.middle,
                                       " classes.");
      }
    }
    return true;
  }

  bool is_reduced() const { return reduction != kNone || input.dim() == 1; }

  // Calls `visit(item, label, place of its score)` for those of a sample that are not ignored.
  template <typename Visit>
  void for_sample(int64_t sample, Visit visit) const {
    const int64_t* const labels = dense.data<int64_t>() + sample * shape.inner;
    FATWOOD_SCALAR
    for (int64_t pixel = 0; pixel < shape.inner; ++pixel) {
      if (const int64_t label = labels[pixel]; label != ignored) {
        visit(sample * shape.inner + pixel, label,
              (sample * shape.middle + label) * shape.inner + pixel);
      }
    }
  }

  const Tensor &input, &target;
  const Tensor* weight;
  int64_t reduction, ignored;
  Factors shape;  // Samples, classes and pixels.
  Tensor dense;
};

template <typename T>
void pick(const Labels& labels, const T* scores, const T* weights, T* out, T* total_weight) {
  const bool is_reduced = labels.is_reduced();
  std::fill_n(out, is_reduced ? 1 : labels.dense.numel(), 0);
  double total = 0, counted = 0;
  for (int64_t sample = 0; labels.shape.inner > 0 && sample < labels.shape.outer; ++sample) {
    labels.for_sample(sample, [&](int64_t item, int64_t label, int64_t place) {
      const T weight = weights ? weights[label] : 1, loss = -scores[place] * weight;
      is_reduced ? void((total += loss, counted += weight)) : void(out[item] = loss);
    });
  }
  if (is_reduced) {
    *out = static_cast<T>(labels.reduction == kMean ? total / counted : total);
  }
  if (total_weight) {
    *total_weight = static_cast<T>(counted);
  }
}

template <typename T>
void spread(const Labels& labels, const T* gradient, const T* weights, const T* total_weight,
            T* out) {
  const int64_t length = labels.shape.middle * labels.shape.inner;
  const T divisor = labels.reduction == kMean ? *total_weight : 1;
  const int64_t step = !labels.is_reduced();
  const int64_t samples = length > 0 ? labels.shape.outer : 0;
  parallel_for(0, samples, grain(length / 4), [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample) {
      std::memset(out + sample * length, 0, length * sizeof(T));
      labels.for_sample(sample, [&](int64_t item, int64_t label, int64_t place) {
        out[place] = -gradient[item * step] / divisor * (weights ? weights[label] : 1);
      });
    }
  });
}

bool nll_loss(Call& call, bool of_images) {
  Labels labels(call, 0);
  if (!labels.load(call, of_images)) {
    return false;
  }
  const Type type = labels.input.type();
  Staging staging(call, type);
  const auto scores = staging.read(&labels.input), weights = staging.read(labels.weight);
  const auto out = staging.write(0, labels.is_reduced() ? Ints() : labels.target.sizes(), type);
  const auto total_weight = staging.write_if_wanted(1, {}, type);
  staging.is_double() ? pick<double>(labels, scores, weights, out, total_weight)
                      : pick<float>(labels, scores, weights, out, total_weight);
  return staging.finish();
}

bool nll_loss_backward(Call& call, bool of_images) {
  const Tensor &gradient = call[0].tensor(), &counted = call[6].tensor();
  Labels labels(call, 1);
  if (!labels.load(call, of_images)) {
    return false;
  }
  const Type type = labels.input.type();
  if (!goes_with(type, &gradient, labels.is_reduced() ? 1 : labels.target.numel()) ||
      !goes_with(type, &counted, 1)) {
    return call.refuse("The gradient ", describe(gradient), " and the total weight ",
                       describe(counted), " are not those of this loss of ", describe(labels.input),
                       ".");
  }
  Staging staging(call, type);
  const auto given = staging.read(&gradient), weights = staging.read(labels.weight);
  const auto total = staging.read(&counted), out = staging.write(0, labels.input.sizes(), type);
  staging.is_double() ? spread<double>(labels, given, weights, total, out)
                      : spread<float>(labels, given, weights, total, out);
  return staging.finish();
}

template <bool (*kKernel)(Call&, bool), bool kOfImages>
bool bound(Call& call) {
  return kKernel(call, kOfImages);
}

constexpr Types kLabelled = kFloats | Types{Type::kInt64, Type::kUInt8};

const Registration rows{
    {"aten::nll_loss_forward", 5, kLabelled, bound<nll_loss, false>, Rank::kFirst},
    {"aten::nll_loss_backward", 7, kLabelled, bound<nll_loss_backward, false>, Rank::kFirst},
    {"aten::nll_loss2d_forward", 5, kLabelled, bound<nll_loss, true>},
    {"aten::nll_loss2d_backward", 7, kLabelled, bound<nll_loss_backward, true>},
};

}  // namespace
}  // namespace fatwood::kernels
