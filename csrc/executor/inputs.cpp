#include "csrc/executor/inputs.h"

#include <algorithm>

#include "csrc/executor/errors.h"
#include "csrc/files/text.h"

namespace fatwood::executor {
namespace {

using Form = program::Binding::Form;
using program::Frame;
using program::Input;
using storage::shown;

std::string names_of(const std::vector<Input>& inputs) {
  std::string names;
  for (const Input& input : inputs) {
    names += (names.empty() ? "" : ", ") + shown(input.name);
  }
  return names;
}

std::string mismatch(const Input& input, const Tensor& tensor, const std::string& where = "") {
  return "The input " + shown(input.name) + " must be " + input.description + where + ", and is " +
         describe(tensor) + ".";
}

bool is_dense(const Tensor& tensor) {
  return tensor.defined() && tensor.form() != Tensor::Form::kOther;
}

Device device_of(const Input& input, const Frame& frame) {
  return input.on_host ? kCpu : frame.device;
}

bool has_counts(const program::Stage& stage, Inputs given) {
  return given.tensors.size() + given.numbers.size() == stage.inputs.size() &&
         std::ranges::count(stage.inputs, Form::kSymbol, &Input::form) == std::ssize(given.numbers);
}

void check_type(const Input& input, const Tensor& tensor, const Frame& frame) {
  FATWOOD_CHECK_TYPE(is_dense(tensor), "The input ", shown(input.name), " must be a dense tensor, ",
                     input.description, ".");
  FATWOOD_CHECK_TYPE(tensor.type() == input.type, mismatch(input, tensor));
  FATWOOD_CHECK_VALUE(tensor.device() == device_of(input, frame), "The input ", shown(input.name),
                      " must be on ", device_of(input, frame), ", and is on ", tensor.device(),
                      ".");
}

struct Misfit {
  const Input& input;
  const Tensor& tensor;
  const program::Expression* size;  // Null for a wrong rank.
};

// For the right numbers of tensors and numbers.
std::optional<Misfit> bind_symbols(const std::vector<Input>& inputs, Inputs given, Frame& frame) {
  const Tensor* tensor = given.tensors.data();
  const Scalar* number = given.numbers.data();
  for (const Input& input : inputs) {
    if (input.form == Form::kSymbol) {
      frame.symbols[input.slot] = *number++;
      continue;
    }
    if (tensor->dim() != std::ssize(input.shape)) {
      return Misfit{input, *tensor, nullptr};
    }
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis].binds) {
        frame.symbols[*input.shape[axis].size.symbol()] = tensor->size(axis);
      }
    }
    ++tensor;
  }
  tensor = given.tensors.data();
  for (const Input& input : inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (tensor->size(axis) != input.shape[axis].size.evaluate(frame.symbols).integer()) {
        return Misfit{input, *tensor, &input.shape[axis].size};
      }
    }
    tensor += input.form == Form::kTensor;
  }
  return std::nullopt;
}

}  // namespace

void bind_inputs(const program::Graph& graph, const program::Stage& stage, Inputs given,
                 Frame& frame) {
  FATWOOD_CHECK_TYPE(
      has_counts(stage, given), "The program takes ", stage.inputs.size(), " inputs (",
      names_of(stage.inputs), "), and was given ", given.tensors.size(),
      given.numbers.empty() ? "" : str(" tensors and ", given.numbers.size(), " numbers"), ".");
  const Tensor* tensor = given.tensors.data();
  for (const Input& input : stage.inputs) {
    if (input.form == Form::kTensor) {
      check_type(input, *tensor, frame);
      frame.values[input.slot] = *tensor++;
    }
  }
  if (const auto misfit = bind_symbols(stage.inputs, given, frame)) {
    std::vector<program::Slot> symbols;
    if (misfit->size) {
      misfit->size->list_symbols(symbols);
    }
    const std::string values = show_symbols(graph, symbols, frame);
    throw GuardError(
        mismatch(misfit->input, misfit->tensor, values.empty() ? "" : " with " + values));
  }
}

bool inputs_fit(const program::Stage& stage, Inputs given, Frame& frame) {
  const Tensor* next = given.tensors.data();
  const auto has_type = [&](const Input& input) {
    const Tensor* const tensor = input.form == Form::kTensor ? next++ : nullptr;
    return !tensor || (is_dense(*tensor) && tensor->type() == input.type &&
                       tensor->device() == device_of(input, frame));
  };
  return has_counts(stage, given) && std::ranges::all_of(stage.inputs, has_type) &&
         !bind_symbols(stage.inputs, given, frame);
}

std::string show_symbols(const program::Graph& graph, std::vector<program::Slot> symbols,
                         const Frame& frame) {
  std::ranges::sort(symbols);
  symbols.erase(std::unique(symbols.begin(), symbols.end()), symbols.end());
  std::string text;
  for (const program::Slot symbol : symbols) {
    const Scalar& value = frame.symbols[symbol];
    text += (text.empty() ? "" : ", ") + files::printable(graph.symbols.name(symbol)) + " = " +
            str(value);
    for (const Input& input : graph.stages[0].inputs) {
      for (size_t i = 0; i < input.shape.size(); ++i) {
        if (input.shape[i].binds && input.shape[i].size.symbol() == symbol) {
          text += str(" (dimension ", i, " of ", shown(input.name), ")");
        }
      }
    }
  }
  return text;
}

}  // namespace fatwood::executor
