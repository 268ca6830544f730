#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

// Never destroyed, since a program may outlive any static object.
std::map<std::string_view, Row>& all_rows() {
  static auto* const rows = new std::map<std::string_view, Row>;
  return *rows;
}

bool takes_all(const Row& row, std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    if (argument.is_tensor()) {
      const Tensor& tensor = argument.tensor();
      if (!tensor.is_plain() || !row.types.has(tensor.type()) ||
          tensor.dim() > row.most_dimensions) {
        return false;
      }
    } else if (argument.is_list() ? !takes_all(row, argument.items())
                                  : argument.kind() == Argument::Kind::kComplex) {
      return false;
    }
  }
  return true;
}

}  // namespace

void add_row(const Row& row) {
  FATWOOD_CHECK(all_rows().emplace(row.op, row).second, row.op, " has two kernels.");
}

const std::map<std::string_view, Row>& core_kernels() { return all_rows(); }

bool takes(const Row& row, std::span<const Argument> arguments) {
  return arguments.size() == row.arguments && takes_all(row, arguments);
}

}  // namespace fatwood::kernels
