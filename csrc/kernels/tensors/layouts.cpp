#include "csrc/kernels/tensors/layouts.h"

#include "csrc/base/copy.h"

namespace fatwood::kernels {
namespace {

Sizes row_major_order(int64_t rank) {
  Sizes order;
  while (rank-- > 0) {
    order.push_back(rank);
  }
  return order;
}

// From the innermost dimension out.
Sizes order_of(std::string_view format, int64_t rank) {
  if (format == "contiguous_format") {
    return row_major_order(rank);
  }
  FATWOOD_CHECK(
      (format == "channels_last" && rank == 4) || (format == "channels_last_3d" && rank == 5),
      "A tensor with ", rank, " dimensions cannot have the format ", format, ".");
  return rank == 4 ? Sizes{1, 3, 2, 0} : Sizes{1, 4, 3, 2, 0};
}

Sizes strides_in_order(Ints sizes, Ints order) {
  Sizes strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t dim : order) {
    strides[dim] = stride;
    stride = checked_product(stride, std::max<int64_t>(sizes[dim], 1));
  }
  return strides;
}

bool is_dense_in_order(const Tensor& tensor, Ints order) {
  int64_t stride = 1;
  for (const int64_t dim : order) {
    if (tensor.sizes()[dim] != 1 && tensor.strides()[dim] != stride) {
      return false;
    }
    stride *= tensor.sizes()[dim];
  }
  return true;
}

// Positive if `inner` belongs outside `outer`, and 0 if no operand says. The first that does wins.
int compare_dimensions(Ints sizes, std::span<const Argument> operands, int64_t inner,
                       int64_t outer) {
  for (const Argument& operand : operands) {
    const int64_t a = operand.is_tensor() ? broadcast_stride(operand.tensor(), sizes, inner) : 0;
    const int64_t b = a ? broadcast_stride(operand.tensor(), sizes, outer) : 0;
    if (b && (a != b || sizes[inner] > sizes[outer])) {
      return a < b ? -1 : 1;
    }
  }
  return 0;
}

// The comparison is no total order, so only torch's own way of sorting gives torch's result.
Sizes sorted_strides(Ints sizes, std::span<const Argument> operands) {
  Sizes order = row_major_order(sizes.size());
  for (size_t next = 1; next < order.size(); ++next) {
    for (size_t moving = next, other = next; other-- > 0;) {
      const int sign = compare_dimensions(sizes, operands, order[other], order[moving]);
      if (sign < 0) {
        break;
      }
      if (sign > 0) {
        std::swap(order[other], order[moving]);
        moving = other;
      }
    }
  }
  return strides_in_order(sizes, order);
}

}  // namespace

int64_t checked_product(int64_t a, int64_t b) {
  FATWOOD_CHECK(!__builtin_mul_overflow(a, b, &a), "A size or a stride is too large.");
  return a;
}

int64_t checked_sum(int64_t a, int64_t b) {
  FATWOOD_CHECK(!__builtin_add_overflow(a, b, &a), "A size or an offset is too large.");
  return a;
}

uint64_t dimension_mask(Ints dims, int64_t rank) {
  uint64_t mask = 0;
  for (const int64_t dim : dims) {
    const uint64_t bit = uint64_t{1} << dimension_of(dim, rank);
    FATWOOD_CHECK(!(mask & bit), "The list ", dims, " names a dimension twice.");
    mask |= bit;
  }
  return mask;
}

Sizes memory_order(const Tensor& tensor) {
  Sizes order;
  for (int64_t dim = tensor.dim(); dim-- > 0;) {
    if (tensor.sizes()[dim] != 1) {
      order.push_back(dim);
      for (size_t i = order.size() - 1;
           i > 0 && tensor.strides()[order[i - 1]] > tensor.strides()[dim]; --i) {
        std::swap(order[i - 1], order[i]);
      }
    }
  }
  return order;
}

bool is_dense(const Tensor& tensor) {
  return tensor.is_contiguous() || is_dense_in_order(tensor, memory_order(tensor));
}

bool has_dense_rows(const Tensor& tensor) {
  for (int64_t dim = tensor.dim(); dim-- > 0;) {
    if (tensor.sizes()[dim] != 1) {
      return tensor.strides()[dim] <= 1;
    }
  }
  return true;
}

Sizes strides_in_format(Ints sizes, std::string_view format) {
  return strides_in_order(sizes, order_of(format, sizes.size()));
}

bool is_in_format(const Tensor& tensor, std::string_view format) {
  return format == "contiguous_format" ? tensor.is_contiguous()
                                       : is_dense_in_order(tensor, order_of(format, tensor.dim()));
}

std::string_view suggested_format(const Tensor& tensor) {
  constexpr std::string_view kRowMajor = "contiguous_format";
  if ((tensor.dim() != 4 && tensor.dim() != 5) || !tensor.numel() || !tensor.strides()[1]) {
    return kRowMajor;
  }
  const std::string_view format = tensor.dim() == 4 ? "channels_last" : "channels_last_3d";
  int64_t least = 0;
  for (const int64_t dim : order_of(format, tensor.dim())) {
    if (tensor.strides()[dim] < least || (dim == 0 && least == tensor.strides()[1])) {
      return kRowMajor;
    }
    least = checked_product(tensor.strides()[dim], tensor.sizes()[dim]);
  }
  return format;
}

Sizes strides_like(const Tensor& tensor, const Argument& format) {
  if (!format.is_none() && format.text() != "preserve_format") {
    return strides_in_format(tensor.sizes(), format.text());
  }
  const Argument operand(&tensor);
  return is_dense(tensor) ? Sizes(tensor.strides()) : sorted_strides(tensor.sizes(), {&operand, 1});
}

Sizes strides_following(Ints sizes, std::span<const Argument> operands) {
  bool have_the_shape = true, are_row_major = true;
  for (const Argument& operand : operands) {
    have_the_shape &= operand.is_tensor() && operand.tensor().sizes() == sizes;
    are_row_major &= !operand.is_tensor() || operand.tensor().is_contiguous();
  }
  if (are_row_major && (have_the_shape || std::ranges::find(sizes, 1) == sizes.end())) {
    return contiguous_strides(sizes);
  }
  if (have_the_shape) {
    const Tensor& first = operands[0].tensor();
    bool are_channels_last = sizes.size() == 4, are_alike = is_dense(first);
    for (const Argument& operand : operands) {
      are_channels_last = are_channels_last && is_in_format(operand.tensor(), "channels_last");
      are_alike &= operand.tensor().strides() == first.strides();
    }
    if (are_channels_last || are_alike) {
      return are_channels_last ? strides_in_format(sizes, "channels_last") : Sizes(first.strides());
    }
  }
  return sorted_strides(sizes, operands);
}

const Tensor& writable(const Tensor& target) {
  for (int64_t dim = 0; !target.is_contiguous() && dim < target.dim(); ++dim) {
    FATWOOD_CHECK(target.sizes()[dim] == 1 || target.strides()[dim] != 0,
                  "An expanded tensor cannot be changed in place. Clone it first.");
  }
  return target;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.data());
  };
  const auto end = [&](const Tensor& tensor) {
    return start(tensor) +
           (tensor.is_contiguous() ? tensor.numel() : tensor.extent()) * bytes_of(tensor.type());
  };
  return start(a) < end(b) && start(b) < end(a);
}

Tensor apart_from(const Tensor& target, const Tensor& source) {
  return overlap(target, source) ? clone(source) : source;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return &a == &b || (a.data() == b.data() && a.type() == b.type() && a.sizes() == b.sizes() &&
                      a.strides() == b.strides());
}

}  // namespace fatwood::kernels
