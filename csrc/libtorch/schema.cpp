#include "csrc/libtorch/schema.h"

#include <ATen/core/jit_type.h>

#include <algorithm>
#include <span>

#include "csrc/files/errors.h"
#include "csrc/libtorch/tensors.h"

namespace fatwood::libtorch {
namespace {

using files::FormatError;
using storage::Json;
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

// As a graph would give it. `real` tells apart the types that are otherwise integers.
Json written_out(const c10::IValue& value, const c10::Type& real) {
  if (value.isNone() || real.kind() == c10::TypeKind::OptionalType) {
    return value.isNone() ? Json() : written_out(value, *real.containedType(0));
  }
  if (value.isList()) {
    Json::Array items;
    for (const c10::IValue& item : value.toListRef()) {
      items.push_back(written_out(item, *real.containedType(0)));
    }
    return items;
  }
  switch (real.kind()) {
    case c10::TypeKind::ScalarTypeType:
      return Json::Object{{"dtype", str(from_torch(value.toScalarType()))}};
    case c10::TypeKind::LayoutType:
      return Json::Object{{"layout", "strided"}};
    case c10::TypeKind::MemoryFormatType:
      return Json::Object{{"memory_format", value.toMemoryFormat() == c10::MemoryFormat::Preserve
                                                ? "preserve_format"
                                                : "contiguous_format"}};
    default:  // Only the core's kernels read a default from here, and they have no other kinds.
      return value.isBool()     ? Json(value.toBool())
             : value.isInt()    ? Json(value.toInt())
             : value.isDouble() ? Json(value.toDouble())
             : value.isString() ? Json(value.toStringRef())
                                : Json();
  }
}

void mark(Json::Object& object, const char* key, bool is_so) {
  if (is_so) {
    object.emplace_back(key, true);
  }
}

}  // namespace

Schema::Schema(const std::string& full_name)
    : name(full_name),
      handle(find(full_name)),
      schema(handle.schema()),
      is_random(handle.hasTag(at::Tag::nondeterministic_seeded)),
      registration_(c10::Dispatcher::singleton().registerName(handle.operator_name())),
      row_(row_of(schema.name())) {
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    const std::string type = argument.type()->str();
    if (type.starts_with("str") &&
        mentions(argument.name(), {"path", "file", "url", "uri", "host", "address"})) {
      refuse(name, "takes the name of a file or a host");
    }
    if (type == "Generator?") {
      generator = i;
      is_random = true;
    }
  }
}

Json Schema::describe() const {
  Json::Array arguments;
  bool writes = false;
  for (const c10::Argument& argument : schema.arguments()) {
    Json::Object described{{"name", argument.name()}};
    if (argument.default_value()) {
      described.emplace_back("default",
                             written_out(*argument.default_value(), *argument.real_type()));
    }
    const c10::AliasInfo* alias = argument.alias_info();
    const bool is_written =
        (alias && alias->isWrite()) || std::ranges::count(row_.writes, argument.name());
    writes |= is_written;
    mark(described, "written", is_written);
    mark(described, "viewed", alias || (row_.aliases && arguments.empty()));
    arguments.push_back(std::move(described));
  }
  Json::Object description{{"arguments", std::move(arguments)},
                           {"results", static_cast<int64_t>(schema.returns().size())}};
  mark(description, "draws", is_random);
  mark(description, "squeezes", row_.squeezes);
  mark(description, "uses_host", handle.hasTag(at::Tag::cudagraph_unsafe));
  // A schema that torch inferred from a C++ function says nothing of what that function does. Nor
  // would anything call an op without results, but for an effect.
  mark(description, "hides_effects",
       !name.starts_with("aten::") && !name.starts_with("fatwood::") &&
           (schema.aliasAnalysis() == c10::AliasAnalysisKind::CONSERVATIVE ||
            (schema.returns().empty() && !writes)));
  return description;
}

void Schema::check_runs_on(c10::DeviceType device) const {
  const bool has_cpu = handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
  const bool has_cuda = handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CUDA);
  TORCH_CHECK_VALUE(device != c10::kCPU || !(row_.cuda_only || (has_cuda && !has_cpu)), "The op ",
                    shown(name), " runs only on CUDA. Load the program for a CUDA device, or ",
                    "export the model again from the CPU.");
  TORCH_CHECK_VALUE(device != c10::kCUDA || has_cuda || !has_cpu, "The op ", shown(name),
                    " has no CUDA kernel. Load the library that has one, load the program for ",
                    "the CPU, or export the model again from a CUDA device.");
}

}  // namespace fatwood::libtorch
