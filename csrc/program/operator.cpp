#include "csrc/program/operator.h"

#include <algorithm>
#include <span>

#include "csrc/files/errors.h"
#include "csrc/storage/json.h"
#include "ops/table.h"

namespace fatwood::program {
namespace {

using files::FormatError;
using storage::shown;

const ops::Row& row_of(std::string_view name) {
  static constexpr ops::Row kNone{};
  const std::span table(ops::kTable, ops::kTableSize);
  const auto found = std::ranges::find(table, name, &ops::Row::name);
  return found == table.end() ? kNone : *found;
}

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return text.find(word) != text.npos; });
}

void refuse(const std::string& name, std::string_view reason) {
  throw FormatError("The op " + shown(name) + " is refused: it " + std::string(reason) +
                    ". Do that outside the model.");
}

// By name, so that the answer is the same whether or not the op's library is loaded.
void check_name(const std::string& name, const std::string& base) {
  if (const std::string_view reason = row_of(base).refused; !reason.empty()) {
    refuse(name, reason);
  }
  const std::string library = "," + base.substr(0, base.find("::")) + ",";
  if (mentions(library, {"c10d", ",symm_mem,", ",_dtensor,", ",fsdp,", "nccl", "rpc"})) {
    refuse(name, "reaches the network");
  }
  if (mentions(",prim,debugprims,debug_mode_ops,inductor,profiler,static_runtime,", {library})) {
    refuse(name, "belongs to torch's own tools");
  }
  if (mentions(base, {"_file", "::file"})) {
    refuse(name, "reads or writes files");
  }
}

c10::OperatorHandle find(const std::string& name) {
  const size_t dot = name.find('.');
  const c10::OperatorName parts(name.substr(0, dot), dot == name.npos ? "" : name.substr(dot + 1));
  check_name(name, parts.name);
  const auto handle = c10::Dispatcher::singleton().findSchema(parts);
  if (!handle) {
    throw FormatError("It has the unknown op " + shown(name) + ". " +
                      (name.starts_with("aten::") ? "Use the version of torch that exported it."
                                                  : "Load the library that defines it first."));
  }
  return *handle;
}

}  // namespace

Operator::Operator(const std::string& full_name)
    : name(full_name),
      handle(find(full_name)),
      schema(handle.schema()),
      is_random(handle.hasTag(at::Tag::nondeterministic_seeded)),
      registration_(c10::Dispatcher::singleton().registerName(handle.operator_name())) {
  const ops::Row& row = row_of(schema.name());
  cuda_only_ = row.cuda_only;
  squeezes = row.squeezes;
  if (const std::string& overload = schema.overload_name();
      overload.empty() || overload == "dim" || overload == "dim_IntList") {
    kernel = row.kernel;
  }
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    const std::string type = argument.type()->str();
    if (type.starts_with("str") &&
        mentions(argument.name(), {"path", "file", "url", "uri", "host", "address"})) {
      refuse(name, "takes the name of a file or a host");
    }
    const c10::AliasInfo* alias = argument.alias_info();
    if ((alias && alias->isWrite()) || std::ranges::count(row.writes, argument.name())) {
      written.push_back(i);
    }
    if (alias || (row.aliases && i == 0)) {
      viewed.push_back(i);
    }
    if (type == "Generator?") {
      generator = i;
      is_random = true;
    }
  }
}

void Operator::check_runs_on(c10::DeviceType device) const {
  const bool has_cpu = handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
  const bool has_cuda = handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CUDA);
  TORCH_CHECK_VALUE(device != c10::kCPU || !(cuda_only_ || (has_cuda && !has_cpu)), "The op ",
                    shown(name), " runs only on CUDA. Load the program for a CUDA device, or ",
                    "export the model again from the CPU.");
  TORCH_CHECK_VALUE(device != c10::kCUDA || has_cuda || !has_cpu, "The op ", shown(name),
                    " has no CUDA kernel. Load the library that has one, load the program for ",
                    "the CPU, or export the model again from a CUDA device.");
}

}  // namespace fatwood::program
