// Sums, means or maxima of an embedding's rows. The backward passes find the bags from the offsets,
// since the forward pass leaves its other results empty in some cases, as torch's does.
#include "csrc/base/copy.h"
#include "csrc/kernels/layers/indices.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

enum Mode { kSum, kMean, kMax };  // In torch's order.

// Throws for arguments that are wrong. It never declines.
struct Bags {
  Bags(const Call& call, const Tensor& given, const Tensor& starts, int64_t count, int64_t rows,
       int64_t mode, int64_t padding)
      : count(count), mode(mode), padding(padding) {
    FATWOOD_CHECK(given.dim() == 1 && starts.dim() == 1 && kIndices.has(starts.type()) &&
                      count >= 0 && (starts.numel() == count || starts.numel() - 1 == count),
                  "The indices ", describe(given), " and the offsets ", describe(starts),
                  " do not make ", count, " bags.");
    FATWOOD_CHECK(mode >= kSum && mode <= kMax, "A bag of embeddings has no mode ", mode, ".");
    held_indices = checked_indices(call, given, rows);
    FATWOOD_CHECK_INDEX(held_indices.defined(), "Indices must be integers below ", rows, ".");
    indices = held_indices.data<int64_t>();
    held_offsets = full({count + 1}, given.numel(), Type::kInt64);
    copy(held_offsets.narrow(0, 0, starts.numel()), starts);
    offsets = held_offsets.data<int64_t>();
    FATWOOD_CHECK(count == 0 || (offsets[0] == 0 && offsets[count] <= given.numel() &&
                                 std::is_sorted(offsets, offsets + count + 1)),
                  "The offsets of bags must rise from 0 to at most ", given.numel(), ".");
  }

  // Calls `visit(position, row)` for those of a bag that are not the padding.
  template <typename Visit>
  void for_members(int64_t bag, Visit visit) const {
    FATWOOD_SCALAR
    for (int64_t position = offsets[bag]; position < offsets[bag + 1]; ++position) {
      if (indices[position] != padding) {
        visit(position, indices[position]);
      }
    }
  }

  [[gnu::noinline]] int64_t size(int64_t bag) const {
    int64_t members = 0;
    for_members(bag, [&](int64_t, int64_t) { ++members; });
    return members;
  }

  int64_t count, mode, padding;
  Tensor held_indices, held_offsets;
  const int64_t *indices, *offsets;
};

void check_factors(const Tensor* factors, const Bags& bags, Type type) {
  FATWOOD_CHECK(!factors || (bags.mode == kSum && factors->type() == type &&
                             factors->sizes() == bags.held_indices.sizes()),
                "Weights for each sample need the mode 'sum', and one ", type, " for each index.");
}

template <typename T>
[[gnu::noinline]] void add_row(T* sums, const T* row, T factor, int64_t width) {
  for (int64_t i = 0; i < width; ++i) {
    sums[i] += row[i] * factor;
  }
}

template <typename T>
void reduce(const Bags& bags, int64_t width, const T* table, const T* factors, T* outputs,
            int64_t* winners) {
  parallel_for(0, bags.count, grain(width * 8), [&](int64_t begin, int64_t end) {
    for (int64_t bag = begin; bag < end; ++bag) {
      T* const out = outputs + bag * width;
      std::fill_n(out, width, 0);
      const T share = bags.mode == kMean ? T(1) / bags.size(bag) : 1;
      bool is_first = true;
      bags.for_members(bag, [&](int64_t position, int64_t row) {
        if (!winners) {
          return add_row(out, table + row * width, factors ? factors[position] : share, width);
        }
        FATWOOD_SCALAR
        for (int64_t i = 0; i < width; ++i) {
          if (is_first || table[row * width + i] > out[i]) {
            out[i] = table[row * width + i];
            winners[bag * width + i] = row;
          }
        }
        is_first = false;
      });
    }
  });
}

bool run_forward(Call& call, bool has_backward) {
  const Tensor &weight = call[0].tensor(), &given = call[1].tensor(), &starts = call[2].tensor();
  const Tensor* factors = call[6].optional_tensor();
  if (weight.dim() != 2 || !kFloats.has(weight.type())) {
    return call.refuse("An embedding's weight must be a matrix of floats, not ", describe(weight),
                       ".");
  }
  const Bags bags(call, given, starts, starts.numel() - call[7].boolean(), weight.size(0),
                  call[4].integer(), call[8].integer());
  check_factors(factors, bags, weight.type());
  const int64_t width = weight.size(1);
  const bool is_sum = bags.mode == kSum;
  const bool lists_owners = !is_sum || bags.padding >= 0 || weight.type() == Type::kFloat64 ||
                            weight.stride(1) != 1 || (factors && factors->stride(0) != 1);
  const Tensor owners = full({lists_owners ? given.numel() : 0}, 0, Type::kInt64);
  const Tensor sizes =
      full({is_sum && !has_backward ? starts.numel() : bags.count}, 0, Type::kInt64);
  const Tensor winners = bags.mode == kMax ? full({bags.count, width}, 0, Type::kInt64) : sizes;
  for (int64_t bag = 0; lists_owners && bag < bags.count; ++bag) {
    int64_t* const first = owners.mutable_data<int64_t>();
    std::fill(first + bags.offsets[bag], first + bags.offsets[bag + 1], bag);
    sizes.mutable_data<int64_t>()[bag] = is_sum ? 0 : bags.size(bag);
  }
  Staging staging(call, weight.type());
  const auto table = staging.read(&weight), scales = staging.read(factors);
  const auto out = staging.write(0, {bags.count, width}, weight.type());
  int64_t* const rows = bags.mode == kMax ? winners.mutable_data<int64_t>() : nullptr;
  staging.is_double() ? reduce<double>(bags, width, table, scales, out, rows)
                      : reduce<float>(bags, width, table, scales, out, rows);
  const Type type = given.type() == starts.type() ? given.type() : Type::kInt64;
  size_t index = 0;
  FATWOOD_SCALAR
  for (const Tensor* result : {&owners, &sizes, &winners}) {
    copy(call.make(++index, result->sizes(), type), *result);
  }
  return staging.finish();
}

template <typename T>
void spread(const Bags& bags, int64_t rows, int64_t width, const T* gradients, const T* factors,
            const int64_t* counts, const int64_t* winners, T* out) {
  std::fill_n(out, rows * width, 0);
  for (int64_t bag = 0; bag < bags.count; ++bag) {
    const T* const g = gradients + bag * width;
    const int64_t size = bags.size(bag);
    if (bags.mode != kMax) {
      bags.for_members(bag, [&](int64_t position, int64_t row) {
        const T factor = factors ? factors[position] : bags.mode == kMean ? T(1) / size : 1;
        add_row(out + row * width, g, counts ? factor / counts[row] : factor, width);
      });
    } else if (size > 0) {
      FATWOOD_SCALAR
      for (int64_t i = 0; i < width; ++i) {
        const int64_t row = winners[bag * width + i];
        FATWOOD_CHECK_INDEX(row >= 0 && row < rows, "The row of a bag's maximum is out of range.");
        out[row * width + i] += g[i];
      }
    }
  }
}

bool is_matrix_of_floats(const Call& call, const Tensor& gradient) {
  return (gradient.dim() == 2 && kFloats.has(gradient.type())) ||
         call.refuse("Bags of embeddings cannot have the gradient ", describe(gradient), ".");
}

bool backward(Call& call) {
  const Tensor &gradient = call[0].tensor(), &given = call[1].tensor();
  const Tensor* factors = call[10].optional_tensor();
  const int64_t rows = call[6].integer();
  if (call[9].boolean()) {
    return call.refuse("The core has no sparse gradients. Make the embedding with sparse=False.");
  }
  if (!is_matrix_of_floats(call, gradient)) {
    return false;
  }
  const Bags bags(call, given, call[2].tensor(), gradient.size(0), rows, call[8].integer(),
                  call[11].integer());
  check_factors(factors, bags, gradient.type());
  const Tensor winners = contiguous(call[5].tensor(), Type::kInt64);
  if (bags.mode == kMax && winners.sizes() != gradient.sizes()) {
    return call.refuse("The gradient ", describe(gradient), " needs as many indices of maxima.");
  }
  const int64_t width = gradient.size(1);
  Staging staging(call, gradient.type());
  const auto g = staging.read(&gradient), scales = staging.read(factors);
  const auto out = staging.write(0, {rows, width}, gradient.type());
  const Tensor frequencies = full({call[7].boolean() ? rows : 0}, 0, Type::kInt64);
  int64_t* const counts = frequencies.numel() ? frequencies.mutable_data<int64_t>() : nullptr;
  FATWOOD_SCALAR
  for (const int64_t row : std::span(bags.indices, counts ? given.numel() : 0)) {
    ++counts[row];
  }
  const int64_t* const won = winners.data<int64_t>();
  staging.is_double() ? spread<double>(bags, rows, width, g, scales, counts, won, out)
                      : spread<float>(bags, rows, width, g, scales, counts, won, out);
  return staging.finish();
}

template <typename T>
void project(const Bags& bags, int64_t width, const T* gradients, const T* table, T* out) {
  std::fill_n(out, bags.held_indices.numel(), 0);
  for (int64_t bag = 0; bag < bags.count; ++bag) {
    bags.for_members(bag, [&](int64_t position, int64_t row) {
      out[position] = static_cast<T>(sum_in<double>(
          width, [&](int64_t i) { return gradients[bag * width + i] * table[row * width + i]; }));
    });
  }
}

bool factors_backward(Call& call) {
  const Tensor &gradient = call[0].tensor(), &weight = call[1].tensor(), &given = call[2].tensor();
  if (!is_matrix_of_floats(call, gradient)) {
    return false;
  }
  const int64_t width = gradient.size(1);
  if (weight.dim() != 2 || weight.size(1) != width || call[5].integer() != kSum) {
    return call.refuse("The gradient ", describe(gradient), " is not of sums of the rows of ",
                       describe(weight), ".");
  }
  const Bags bags(call, given, call[3].tensor(), gradient.size(0), weight.size(0), kSum,
                  call[6].integer());
  Staging staging(call, gradient.type());
  const auto g = staging.read(&gradient), table = staging.read(&weight);
  const auto out = staging.write(0, given.sizes(), gradient.type());
  staging.is_double() ? project<double>(bags, width, g, table, out)
                      : project<float>(bags, width, g, table, out);
  return staging.finish();
}

bool embedding_bag(Call& call) { return run_forward(call, true); }
bool forward_only(Call& call) { return run_forward(call, false); }

const Registration rows{
    {"aten::_embedding_bag", 9, kFloats | kIndices, embedding_bag},
    {"aten::_embedding_bag_forward_only", 9, kFloats | kIndices, forward_only},
    {"aten::_embedding_bag_backward", 12, kFloats | kIndices, backward},
    {"aten::_embedding_bag_per_sample_weights_backward", 7, kFloats | kIndices, factors_backward},
};

}  // namespace
}  // namespace fatwood::kernels
