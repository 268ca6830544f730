// The core's kernels, by op. Their ops are the closed set that a portable program may hold.
#pragma once

#include <map>

#include "csrc/kernels/kernel.h"
#include "ops/selection.h"

namespace fatwood::kernels {

// Where another provider has the op too, and the program is not portable.
enum class Rank : uint8_t {
  kFirst,  // This kernel is asked first: it is the quicker one, or declines where it is not.
  kLast,   // It is not asked.
};

struct Row {
  std::string_view op;  // With its overload, such as "aten::add.Tensor".
  size_t arguments;     // How many the op's schema has.
  Types types;          // Each tensor that it takes or gives has one of these.
  Kernel* kernel;
  Rank rank = Rank::kLast;
  int64_t most_dimensions = Tensor::kMaxRank;  // Of any tensor that it takes.
};

// A row as a source file lists it. Unless its op is wanted, nothing refers to its kernel.
struct ListedRow : Row {
  consteval ListedRow(Row row) : Row(ops::is_wanted(row.op) ? row : Row{}) {}
  consteval ListedRow(std::string_view op, size_t arguments, Types types, Kernel* kernel,
                      Rank rank = Rank::kLast, int64_t most_dimensions = Tensor::kMaxRank)
      : ListedRow(Row{op, arguments, types, kernel, rank, most_dimensions}) {}
};

void add_row(const Row& row);

// A source file of kernels has one at namespace scope.
struct Registration {
  // Once it is unrolled, the rows that are not wanted take no room.
  [[gnu::always_inline]] Registration(std::initializer_list<ListedRow> rows) {
    [[maybe_unused]] constexpr int kCopies = ops::kWantsAll ? 1 : 64;
#pragma GCC unroll kCopies
    for (const Row& row : rows) {
      if (row.kernel) {
        add_row({row.op, row.arguments, row.types, row.kernel, row.rank, row.most_dimensions});
      }
    }
  }
};

const std::map<std::string_view, Row>& core_kernels();

// Whether the row's kernel may be called with these.
bool takes(const Row& row, std::span<const Argument> arguments);

}  // namespace fatwood::kernels
