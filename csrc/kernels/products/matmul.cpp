// The products of matrices and vectors.
#include "csrc/kernels/products/float_result.h"
#include "csrc/kernels/products/packed.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels {
namespace {

// Each factor is [batch, rows, columns].
template <typename T>
ProductOf<T> first_product(const Tensor& a, const Tensor& b) {
  return {{a.data<T>(), a.stride(1), a.stride(2)},
          {b.data<T>(), b.stride(1), b.stride(2)},
          nullptr,
          nullptr,
          b.size(2),
          a.size(1),
          b.size(2),
          a.size(2)};
}

// Null unless it is one matrix that never changes.
template <typename T>
const float* packed_right(const Tensor& a, const Tensor& b) {
  return b.size(0) == 1 && b.size(2) > 1 ? packed_copy(b, first_product<T>(a, b)) : nullptr;
}

// Torch's BLAS would have to pack the weights for each call.
bool beats_blas(const Tensor& a, const Tensor& b) {
  if (a.type() != Type::kFloat32) {
    return a.type() == Type::kBFloat16 && beats_torch_in_bfloat16();
  }
  return !prefers_blas(a.size(1), b.size(2), a.size(2)) ||
         (ops::isa() != ops::Isa::kPortable && packed_right<float>(a, b));
}

// `out` is row-major.
template <typename T>
void multiply_floats(const Tensor& a, const Tensor& b, const float* bias, T* out,
                     const Epilogue* epilogue) {
  const int64_t count = a.size(0), m = a.size(1), k = a.size(2), n = b.size(2);
  ProductOf<T> first = first_product<T>(a, b);
  first.bias = bias, first.out = out, first.epilogue = epilogue;
  if (count == 1) {
    first.packed = packed_right<T>(a, b);
    first.packed_width = packed_width(n);
    return multiply(first);
  }
  const int64_t cost = std::min<int64_t>(m * n, 1 << 20) * std::min<int64_t>(k, 1 << 20) / 4;
  parallel_for(0, count, grain(cost), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      ProductOf<T> product = first;
      product.a.data += i * a.stride(0);
      product.b.data += i * b.stride(0);
      product.out += i * m * n;
      multiply(product);
    }
  });
}

// The same for the other types. Integers are unsigned here, so that they wrap.
template <typename T>
void multiply_plainly(const Tensor& left, const Tensor& right, T* out) {
  const Tensor a = contiguous(left), b = contiguous(right);
  const int64_t m = a.size(1), k = a.size(2), n = b.size(2);
  parallel_for(0, a.size(0) * m, grain(n * k), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      T* const sums = out + row * n;
      std::fill_n(sums, n, 0);
      for (int64_t step = 0; step < k; ++step) {
        const T factor = a.data<T>()[row * k + step];
        const T* const line = b.data<T>() + (row / m * k + step) * n;
        for (int64_t j = 0; j < n; ++j) {
          sums[j] += factor * line[j];
        }
      }
    }
  });
}

float dot(const Tensor& a, const Tensor& b) {
  const float *const x = a.data<float>(), *const y = b.data<float>();
  return sum_of(a.numel(), [=](int64_t i) FATWOOD_LAMBDA { return x[i] * y[i]; });
}

// out = alpha out + beta term. As in torch, a term whose beta is 0 is not read.
template <typename T>
void scale_and_add(const Tensor& out, T alpha, const Tensor& term, T beta) {
  const Tensor terms = beta == 0 ? out : empty(out.sizes(), out.type());
  if (beta != 0) {
    copy(terms, term);
  }
  T* const sums = out.mutable_data<T>();
  const T* const added = terms.data<T>();
  for (int64_t i = 0, count = out.numel(); i < count; ++i) {
    sums[i] = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * added[i];
  }
}

// As [batch, rows, columns]. A vector on the left is a row, and one on the right is a column.
Tensor as_batch(const Tensor& factor, bool is_left) {
  Sizes sizes(factor.sizes()), strides(factor.strides());
  while (sizes.size() < 3) {
    const size_t place = sizes.size() == 1 && !is_left;
    sizes.insert(place, 1);
    strides.insert(place, 1);
  }
  return factor.view(sizes, strides, factor.offset());
}

// With five arguments, they are a term, the factors, beta and alpha.
bool product(Call& call, int64_t left_rank, int64_t right_rank) {
  const Tensor* const term = call.size() == 5 ? &call[0].tensor() : nullptr;
  const Tensor &left = call[term ? 1 : 0].tensor(), &right = call[term ? 2 : 1].tensor();
  const Type type = left.type();
  if (left.dim() != left_rank || right.dim() != right_rank) {
    return call.refuse("The factors must have ", left_rank, " and ", right_rank,
                       " dimensions, but are ", describe(left), " and ", describe(right), ".");
  }
  const Tensor a = as_batch(left, true), b = as_batch(right, false);
  const int64_t k = a.size(2), n = b.size(2);
  if (b.size(0) != a.size(0) || b.size(1) != k || right.type() != type) {
    return call.refuse(describe(left), " and ", describe(right), " cannot be multiplied.");
  }
  bytes_for(left.sizes(), type);  // It may be expanded to any size.
  Sizes sizes(left.sizes().first(left_rank - 1));
  if (right_rank > 1) {
    sizes.push_back(n);
  }
  if (term && (term->type() != type || !expands_to(term->sizes(), sizes))) {
    return call.refuse(describe(*term), " cannot be added to a product of ", describe(type, sizes),
                       ".");
  }
  const Scalar beta = term ? call[3].number() : 0, alpha = term ? call[4].number() : 1;
  const bool has_bias = term && term->sizes() == Ints{n} && right_rank > 1 &&
                        term->is_contiguous() && beta.real() == 1 && alpha.real() == 1;
  if (call.may_decline() &&
      (!a.numel() || !b.numel() || (term && !has_bias) || !beats_blas(a, b))) {
    return false;
  }

  const Tensor& out = call.make(0, sizes, type);
  const bool is_narrow = kNarrowFloats.has(type);
  const bool stays_narrow = type == Type::kBFloat16 && multiplies_bfloat16() && left_rank > 1 &&
                            a.numel() && b.numel() && (!term || has_bias);
  const Tensor sums = is_narrow && type != Type::kFloat32 && !stays_narrow ? empty(sizes) : out;
  Tensor bias;
  if (out.numel() == 0 || k == 0 || alpha.real() == 0) {
    fill(sums, 0);
  } else if (type == Type::kFloat64) {
    ops::is_wanted("float64") ? multiply_plainly(a, b, sums.mutable_data<double>())
                              : refuse_type(type);
  } else if (type == Type::kInt64) {
    multiply_plainly(a, b, sums.mutable_data<uint64_t>());
  } else if (left_rank == 1) {
    *sums.mutable_data<float>() = dot(contiguous(a, Type::kFloat32), contiguous(b, Type::kFloat32));
  } else {
    bias = has_bias ? as_floats(*term) : bias;
    const float* const starts = has_bias ? bias.data<float>() : nullptr;
    const Epilogue* const epilogue =
        sums.type() == type && (!term || has_bias) ? call.epilogue() : nullptr;
    stays_narrow
        ? multiply_floats(a, b, starts, sums.mutable_data<BFloat16>(), epilogue)
        : multiply_floats(as_floats(a), as_floats(b), starts, sums.mutable_data<float>(), epilogue);
  }
  if (term && !bias.defined()) {
    is_narrow ? scale_and_add<float>(sums, alpha.real(), *term, beta.real())
    : type == Type::kFloat64
        ? scale_and_add(sums, alpha.real(), *term, beta.real())
        : scale_and_add<uint64_t>(sums, alpha.integer(), *term, beta.integer());
  }
  if (sums.type() != type) {
    copy(out, sums);
  }
  return true;
}

bool batches(Call& call) { return product(call, 3, 3); }
bool matrices(Call& call) { return product(call, 2, 2); }
bool matrix_and_vector(Call& call) { return product(call, 2, 1); }
bool vectors(Call& call) { return product(call, 1, 1); }

constexpr Types kFactors = kFloats | Types{Type::kInt64};

const Registration rows{
    {"aten::mm", 2, kFactors, matrices, Rank::kFirst},
    {"aten::addmm", 5, kFactors, matrices, Rank::kFirst},
    {"aten::bmm", 2, kFactors, batches, Rank::kFirst},
    {"aten::baddbmm", 5, kFactors, batches},
    {"aten::mv", 2, kFactors, matrix_and_vector},
    {"aten::addmv", 5, kFactors, matrix_and_vector},
    {"aten::dot", 2, kFactors, vectors},
};

}  // namespace
}  // namespace fatwood::kernels
