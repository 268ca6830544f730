#include "cuda/fusion/source.h"

#include <algorithm>
#include <bit>
#include <map>

namespace fatwood::fusion {
namespace {

struct Storage {
  const char* type;
  const char* load;
  const char* store;
};

Storage storage_of(Type type) {
  switch (type) {
    case Type::kFloat32:
      return {"float", "", ""};
    case Type::kFloat64:
      return {"double", "", ""};
    case Type::kFloat16:
      return {"unsigned short", "from_float16", "to_float16"};
    case Type::kBFloat16:
      return {"unsigned short", "from_bfloat16", "to_bfloat16"};
    case Type::kInt64:
      return {"long long", "", ""};
    case Type::kInt32:
      return {"int", "", ""};
    default:
      return {"unsigned char", "", "0 != "};
  }
}

// What csrc/kernels/mask.cpp computes.
constexpr const char* kKeepSource = R"(
FATWOOD_MATH bool keep(unsigned long long key, double chance, unsigned long long place) {
  const int turns[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const unsigned low = key, high = key >> 32, keys[] = {low, high, low ^ high ^ 0x1BD11BDA};
  unsigned a = unsigned(place >> 1) + low, b = unsigned(place >> 33) + high;
#pragma unroll
  for (int round = 0; round < 13; ++round) {
    a += b;
    b = (b << turns[round % 8] | b >> (32 - turns[round % 8])) ^ a;
    if (round % 4 == 3) {
      const int done = round / 4 + 1;
      a += keys[done % 3], b += keys[(done + 1) % 3] + done;
    }
  }
  return (place & 1 ? b : a) >> 1 < unsigned(chance * 2147483648.0);
}
)";

// Dividing 32-bit integers is several times quicker.
bool is_small(const Layout& layout) {
  return layout.count <= INT32_MAX && std::ranges::all_of(layout.walks, [](const Walk& walk) {
           int64_t reach = 0;
           for (const auto [size, stride] : walk.axes()) {
             reach += (size - 1) * stride;
           }
           return reach <= INT32_MAX;
         });
}

size_t axes_of(const Walk& walk) { return walk.is_dense() ? 0 : walk.axes().size(); }

std::string offset_in(size_t input, size_t axes) {
  std::string offset = axes ? "0" : "i", rest = "i";
  for (size_t d = 0; d < axes; ++d) {
    const std::string size = str("I(size", input, "_", d, ")");
    offset += str(" + ", rest, d + 1 < axes ? " % " + size : "", " * I(stride", input, "_", d, ")");
    rest += " / " + size;
  }
  return offset;
}

std::string parameters_of_walk(size_t input, size_t axes) {
  std::string parameters;
  for (size_t d = 0; d < axes; ++d) {
    parameters += str(", long long size", input, "_", d, ", long long stride", input, "_", d);
  }
  return parameters;
}

void append_walk(const Walk& walk, Parameters& words) {
  for (const auto [size, stride] : walk.axes().subspan(walk.is_dense())) {
    words.append(Ints{size, stride});
  }
}

}  // namespace

std::string variant_of(const Layout& layout) {
  std::string variant(1, is_small(layout));
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    variant += static_cast<char>(layout.inputs[i]->type());
    variant += static_cast<char>(axes_of(layout.walks[i]));
  }
  return variant + static_cast<char>(axes_of(layout.places));
}

Parameters parameters_for(const Layout& layout, c10::ArrayRef<double> scalars,
                          at::TensorList outputs) {
  Parameters words{layout.count};
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    words.push_back(std::bit_cast<int64_t>(layout.inputs[i]->data()));
    append_walk(layout.walks[i], words);
  }
  append_walk(layout.places, words);
  for (const double scalar : scalars) {
    words.push_back(std::bit_cast<int64_t>(scalar));
  }
  for (const at::Tensor& output : outputs) {
    words.push_back(std::bit_cast<int64_t>(output.mutable_data_ptr()));
  }
  return words;
}

std::string source_for(const Code& code, const Layout& layout) {
  std::string parameters = "long long count", loads, steps, stores;
  for (size_t i = 0; i < code.inputs; ++i) {
    const Storage storage = storage_of(layout.inputs[i]->type());
    parameters += str(", const ", storage.type, "* x", i);
    parameters += parameters_of_walk(i, axes_of(layout.walks[i]));
    loads += str("    r[k][", i, "] = R(", storage.load, "(x", i, "[",
                 offset_in(i, axes_of(layout.walks[i])), "]));\n");
  }
  parameters += parameters_of_walk(code.inputs, axes_of(layout.places));
  size_t result = code.inputs;
  // On CUDA, torch divides by a number by multiplying with its inverse, which rounds differently.
  std::map<size_t, std::string> inverses;  // By register.
  for (size_t i = 0; i < code.scalars; ++i) {
    inverses[result] = str("1 / c", i);
    parameters += str(", double c", i);
    steps += str("    r[k][", result++, "] = R(c", i, ");\n");
  }
  for (const auto& [formula, operands] : code.steps) {
    if (is_keep(formula)) {
      steps += str("    r[k][", result++, "] = R(keep(*x", int{operands[0]}, ", c",
                   operands[1] - code.inputs, ", ", offset_in(code.inputs, axes_of(layout.places)),
                   "));\n");
      continue;
    }
    steps += "    { ";
    for (size_t i = 0; i < formula->arity; ++i) {
      steps += str("const R ", "abcd"[i], " = r[k][", int{operands[i]}, "]; ");
    }
    const std::string_view name = formula->name;
    if (name == "to_float32" && inverses.contains(operands[0])) {
      inverses[result] = str("float(", inverses[operands[0]], ")");
    }
    const std::string text = name == "div" && inverses.contains(operands[1])
                                 ? str("a * R(", inverses[operands[1]], ")")
                                 : std::string(formula->text);
    steps += str("r[k][", result++, "] = ", text, "; }\n");
  }
  for (size_t i = 0; i < code.stores.size(); ++i) {
    const Storage storage = storage_of(code.stores[i].type);
    parameters += str(", ", storage.type, "* y", i);
    stores +=
        str("    y", i, "[i] = ", storage.store, "(r[k][", int{code.stores[i].source}, "]);\n");
  }

  // All loads come first, so that they overlap although an output may be an input.
  const std::string each = str("#pragma unroll\n  for (int k = 0; k < ", kElementsPerThread,
                               "; ++k) {\n    const I i = first + k * ", kThreadsPerBlock,
                               ";\n    if (i >= I(count)) continue;\n");
  return str(ops::kMathSource, code.has_masks ? kKeepSource : "",
             "using namespace fatwood::ops;\nusing R = ", code.in_double ? "double" : "float",
             ";\nusing I = unsigned", is_small(layout) ? "" : " long long",
             ";\n\nextern \"C\" __global__ void fused(", parameters,
             ") {\n  const I first = I(blockIdx.x) * ", kThreadsPerBlock * kElementsPerThread,
             " + threadIdx.x;\n  R r[", kElementsPerThread, "][", result, "];\n", each, loads,
             "  }\n", each, steps, stores, "  }\n}\n");
}

}  // namespace fatwood::fusion
