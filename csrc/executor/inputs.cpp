#include "csrc/executor/inputs.h"

#include <algorithm>

#include "csrc/executor/errors.h"
#include "csrc/files/text.h"
#include "csrc/storage/types.h"

namespace fatwood::executor {
namespace {

using Form = program::Binding::Form;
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

bool is_dense(const c10::IValue& given) {
  return given.isTensor() && given.toTensor().defined() &&
         given.toTensor().layout() == at::kStrided && !given.toTensor().is_nested();
}

c10::Device device_of(const Input& input, const Frame& frame) {
  return input.on_host ? c10::Device(c10::kCPU) : frame.device;
}

void check_type(const Input& input, const c10::IValue& given, const Frame& frame) {
  if (input.form == Form::kSymbol) {
    TORCH_CHECK_TYPE(given.isScalar(), "The input ", shown(input.name), " must be a number.");
    return;
  }
  TORCH_CHECK_TYPE(is_dense(given), "The input ", shown(input.name), " must be a dense tensor, ",
                   input.description, ".");
  const at::Tensor& tensor = given.toTensor();
  TORCH_CHECK_TYPE(tensor.scalar_type() == input.type, mismatch(input, tensor));
  TORCH_CHECK_VALUE(tensor.device() == device_of(input, frame), "The input ", shown(input.name),
                    " must be on ", device_of(input, frame), ", and is on ", tensor.device(), ".");
}

struct Misfit {
  size_t input;
  const program::Expression* size;  // Null for a wrong rank.
};

// For inputs of the right types.
std::optional<Misfit> bind_symbols(const std::vector<Input>& inputs,
                                   c10::ArrayRef<c10::IValue> given, Frame& frame) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<program::Dimension>& shape = inputs[i].shape;
    if (inputs[i].form == Form::kSymbol) {
      frame.symbols[inputs[i].slot] = given[i].toScalar();
    } else if (given[i].toTensor().dim() != std::ssize(shape)) {
      return Misfit{i, nullptr};
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].binds) {
        frame.symbols[*shape[axis].size.symbol()] = given[i].toTensor().size(axis);
      }
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<program::Dimension>& shape = inputs[i].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (given[i].toTensor().size(axis) != shape[axis].size.evaluate(frame.symbols).toLong()) {
        return Misfit{i, &shape[axis].size};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

void bind_inputs(const program::Graph& graph, const program::Stage& stage,
                 c10::ArrayRef<c10::IValue> given, Frame& frame) {
  TORCH_CHECK_TYPE(given.size() == stage.inputs.size(), "The program takes ", stage.inputs.size(),
                   " inputs (", names_of(stage.inputs), "), and was given ", given.size(), ".");
  for (size_t i = 0; i < given.size(); ++i) {
    check_type(stage.inputs[i], given[i], frame);
  }
  if (const auto misfit = bind_symbols(stage.inputs, given, frame)) {
    std::vector<program::Slot> symbols;
    if (misfit->size) {
      misfit->size->list_symbols(symbols);
    }
    const std::string values = show_symbols(graph, symbols, frame);
    throw GuardError(mismatch(stage.inputs[misfit->input], given[misfit->input].toTensor(),
                              values.empty() ? "" : " with " + values));
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (stage.inputs[i].form == Form::kTensor) {
      frame.values[stage.inputs[i].slot] = given[i].toTensor();
    }
  }
}

bool inputs_fit(const program::Stage& stage, c10::ArrayRef<c10::IValue> given, Frame& frame) {
  const auto has_type = [&](const Input& input, const c10::IValue& value) {
    return input.form == Form::kSymbol
               ? value.isScalar()
               : is_dense(value) && value.toTensor().scalar_type() == input.type &&
                     value.toTensor().device() == device_of(input, frame);
  };
  return std::ranges::equal(stage.inputs, given, has_type) &&
         !bind_symbols(stage.inputs, given, frame);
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
