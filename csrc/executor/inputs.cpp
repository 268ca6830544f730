#include "csrc/executor/inputs.h"

#include <algorithm>

#include "csrc/files/text.h"
#include "csrc/storage/types.h"

namespace fatwood::executor {
namespace {

using program::Frame;
using program::Input;
using storage::describe;
using storage::shown;

std::string names_of(const std::vector<Input>& inputs) {
  std::string names;
  for (const Input& input : inputs) {
    names += (names.empty() ? "" : ", ") + shown(input.name);
  }
  return names;
}

std::string mismatch(const Input& input, const at::Tensor& tensor, const std::string& where = "") {
  return "The input " + shown(input.name) + " must be " + input.description + where + ", and is " +
         describe(tensor) + ".";
}

void bind(const Input& input, const c10::IValue& given, Frame& frame) {
  if (input.form == program::Binding::Form::kSymbol) {
    TORCH_CHECK_TYPE(given.isScalar(), "The input ", shown(input.name), " must be a number.");
    frame.symbols[input.slot] = given.toScalar();
    return;
  }
  TORCH_CHECK_TYPE(given.isTensor() && given.toTensor().defined() &&
                       given.toTensor().layout() == at::kStrided && !given.toTensor().is_nested(),
                   "The input ", shown(input.name), " must be a dense tensor, ", input.description,
                   ".");
  const at::Tensor& tensor = given.toTensor();
  TORCH_CHECK_TYPE(tensor.scalar_type() == input.type, mismatch(input, tensor));
  TORCH_CHECK_VALUE(tensor.dim() == std::ssize(input.shape), mismatch(input, tensor));
  const c10::Device device = input.on_host ? c10::Device(c10::kCPU) : frame.device;
  TORCH_CHECK_VALUE(tensor.device() == device, "The input ", shown(input.name), " must be on ",
                    device, ", and is on ", tensor.device(), ".");
  for (size_t i = 0; i < input.shape.size(); ++i) {
    if (input.shape[i].binds) {
      frame.symbols[*input.shape[i].size.symbol()] = tensor.size(i);
    }
  }
  frame.values[input.slot] = tensor;
}

}  // namespace

void bind_inputs(const program::Graph& graph, const program::Stage& stage,
                 c10::ArrayRef<c10::IValue> given, Frame& frame) {
  TORCH_CHECK_TYPE(given.size() == stage.inputs.size(), "The program takes ", stage.inputs.size(),
                   " inputs (", names_of(stage.inputs), "), and was given ", given.size(), ".");
  for (size_t i = 0; i < given.size(); ++i) {
    bind(stage.inputs[i], given[i], frame);
  }
  for (const Input& input : stage.inputs) {
    for (size_t i = 0; i < input.shape.size(); ++i) {
      const at::Tensor& tensor = frame.values[input.slot];
      if (tensor.size(i) != input.shape[i].size.evaluate(frame.symbols).toLong()) {
        std::vector<program::Slot> symbols;
        input.shape[i].size.list_symbols(symbols);
        const std::string values = show_symbols(graph, symbols, frame);
        C10_THROW_ERROR(ValueError,
                        mismatch(input, tensor, values.empty() ? "" : " with " + values));
      }
    }
  }
}

std::string show_symbols(const program::Graph& graph, std::vector<program::Slot> symbols,
                         const Frame& frame) {
  std::ranges::sort(symbols);
  symbols.erase(std::unique(symbols.begin(), symbols.end()), symbols.end());
  std::string text;
  for (const program::Slot symbol : symbols) {
    const c10::Scalar& value = frame.symbols[symbol];
    text += (text.empty() ? "" : ", ") + files::printable(graph.symbols.name(symbol)) + " = " +
            (value.isFloatingPoint() ? c10::str(value.toDouble()) : c10::str(value.toLong()));
    for (const Input& input : graph.stages[0].inputs) {
      for (size_t i = 0; i < input.shape.size(); ++i) {
        if (input.shape[i].binds && input.shape[i].size.symbol() == symbol) {
          text += c10::str(" (dimension ", i, " of ", shown(input.name), ")");
        }
      }
    }
  }
  return text;
}

}  // namespace fatwood::executor
