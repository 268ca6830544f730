// The views that cut a tensor into parts.
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/views.h"

namespace fatwood::kernels {
namespace {

void check_count(const Call& call, size_t parts) {
  FATWOOD_CHECK(parts == call.result_count(), "The tensor has ", parts,
                " parts, and the program expects ", call.result_count(), ".");
}

bool split(Call& call) {
  const Tensor& input = call[0].tensor();
  const int64_t length = call[1].integer(), dim = call[2].integer(), size = input.size(dim);
  FATWOOD_CHECK(length > 0 || (length == 0 && size == 0), "A dimension of size ", size,
                " cannot be split into parts of size ", length, ".");
  const int64_t parts = size ? (size - 1) / length + 1 : 1;
  check_count(call, parts);
  for (int64_t part = 0; part < parts; ++part) {
    call.give(part, input.narrow(dim, part * length, std::min(length, size - part * length)));
  }
  return true;
}

bool split_with_sizes(Call& call) {
  const Tensor& input = call[0].tensor();
  const Sizes lengths = call[1].integers();
  const int64_t dim = call[2].integer();
  int64_t left = input.size(dim);
  for (const int64_t length : lengths) {
    left = length < 0 || left < 0 ? -1 : left - length;
  }
  FATWOOD_CHECK(left == 0, "A dimension of size ", input.size(dim),
                " cannot be split into parts of sizes ", Ints(lengths), ".");
  check_count(call, lengths.size());
  int64_t first = 0;
  for (size_t part = 0; part < lengths.size(); first += lengths[part++]) {
    call.give(part, input.narrow(dim, first, lengths[part]));
  }
  return true;
}

bool unbind(Call& call) {
  const Tensor& input = call[0].tensor();
  const int64_t dim = call[1].integer(), parts = input.size(dim);
  check_count(call, parts);
  for (int64_t part = 0; part < parts; ++part) {
    call.give(part, selected(input, dim, part));
  }
  return true;
}

const Registration rows{
    {"aten::split.Tensor", 3, kFixedWidth, refusing<split>, Rank::kFirst},
    {"aten::unsafe_split.Tensor", 3, kFixedWidth, refusing<split>, Rank::kFirst},
    {"aten::split_with_sizes", 3, kFixedWidth, refusing<split_with_sizes>, Rank::kFirst},
    {"aten::unsafe_split_with_sizes", 3, kFixedWidth, refusing<split_with_sizes>, Rank::kFirst},
    {"aten::unbind.int", 2, kFixedWidth, refusing<unbind>, Rank::kFirst},
};

}  // namespace
}  // namespace fatwood::kernels
