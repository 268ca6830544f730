// fatwood::non_max_suppression, which is ONNX's op. It computes on the CPU for any device.
#include <ATen/core/Tensor.h>
#include <ATen/ops/tensor.h>
#include <torch/library.h>

#include <algorithm>
#include <vector>

namespace fatwood::operators {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
};

// From a centre and sizes, or from two opposite corners in either order.
Box read_box(const float* v, bool is_centred) {
  if (is_centred) {
    return {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
  }
  return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
}

bool overlap(const Box& a, const Box& b, float limit) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const float shared = height * width;
  return height > 0 && width > 0 && shared / (a.area() + b.area() - shared) > limit;
}

// Best first, and equal ones in their order. A NaN has no place in an order, and is left out.
std::vector<int64_t> rank(const float* scores, int64_t count, std::optional<float> least) {
  std::vector<int64_t> order;
  for (int64_t i = 0; i < count; ++i) {
    if (least ? scores[i] > *least : !std::isnan(scores[i])) {
      order.push_back(i);
    }
  }
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  });
  return order;
}

at::Tensor suppress(const at::Tensor& given_boxes, const at::Tensor& given_scores,
                    const std::optional<at::Tensor>& most_per_class,
                    const std::optional<at::Tensor>& iou_threshold,
                    const std::optional<at::Tensor>& score_threshold, bool is_centred) {
  const at::Tensor boxes = given_boxes.to(at::kCPU, at::kFloat).contiguous();
  const at::Tensor scores = given_scores.to(at::kCPU, at::kFloat).contiguous();
  TORCH_CHECK_VALUE(boxes.dim() == 3 && scores.dim() == 3 && boxes.size(2) == 4 &&
                        boxes.size(0) == scores.size(0) && boxes.size(1) == scores.size(2),
                    "The boxes must be [images, count, 4] and the scores [images, classes, count],",
                    " and they are ", boxes.sizes(), " and ", scores.sizes(), ".");
  const int64_t most = most_per_class ? most_per_class->item<int64_t>() : 0;
  const float limit = iou_threshold ? iou_threshold->item<float>() : 0;
  TORCH_CHECK_VALUE(limit >= 0 && limit <= 1, "iou_threshold must be from 0 to 1, and is ", limit,
                    ".");
  std::optional<float> least;
  if (score_threshold) {
    least = score_threshold->item<float>();
  }

  const int64_t classes = scores.size(1), count = scores.size(2);
  std::vector<int64_t> rows;
  for (int64_t group = 0; count > 0 && group < scores.size(0) * classes; ++group) {
    const int64_t image = group / classes;
    std::vector<Box> kept;
    for (const int64_t i : rank(scores.const_data_ptr<float>() + group * count, count, least)) {
      if (std::ssize(kept) >= most) {
        break;
      }
      const Box box = read_box(boxes.const_data_ptr<float>() + (image * count + i) * 4, is_centred);
      if (std::ranges::none_of(kept,
                               [&](const Box& other) { return overlap(box, other, limit); })) {
        kept.push_back(box);
        rows.insert(rows.end(), {image, group % classes, i});
      }
    }
  }
  return at::tensor(rows, at::kLong).view({std::ssize(rows) / 3, 3}).to(given_boxes.device());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def(
      "non_max_suppression(Tensor boxes, Tensor scores, Tensor? most_per_class, "
      "Tensor? iou_threshold, Tensor? score_threshold, bool is_centred) -> Tensor");
  m.impl("non_max_suppression", c10::DispatchKey::CompositeExplicitAutograd, &suppress);
}

}  // namespace fatwood::operators
