#include "csrc/serving/joining.h"

#include <algorithm>

#include "csrc/files/text.h"

namespace fatwood::serving {
namespace {

using program::Port;
using storage::Json;
using storage::shown;

constexpr size_t kColumns = 1000;

constexpr const char* kHowToExport =
    " Export it with dynamic_shapes={\"x\": {0: torch.export.Dim(\"batch\")}}, with that one Dim "
    "for every input. In an ONNX model, give those dimensions one name.";

constexpr const char* kHowToProve =
    "To add that, load it in Python and save it again: fatwood.load(path).save(path).";

// That of the proof, or else the first size that varies in the first input.
std::string batch_symbol(const program::Signature& signature, const Json& proof) {
  const Json* proven = proof.find("axis");
  for (const Port& first : std::span(signature.inputs).first(!signature.inputs.empty())) {
    for (int64_t axis = 0; axis < std::ssize(first.shape); ++axis) {
      const Port::Size& size = first.shape[axis];
      if (size.symbols == std::vector{size.text} && (!proven || proven->count() == axis)) {
        return size.text;
      }
    }
  }
  throw ValueError(str("The program has no symbolic batch size.", kHowToExport));
}

Axes axes_of(const std::vector<Port>& ports, const std::string& batch, const char* kind,
             const char* fix) {
  Axes axes;
  for (const Port& port : ports) {
    const auto uses = [&](const Port::Size& size) {
      return std::ranges::count(size.symbols, batch);
    };
    const auto found = std::ranges::find(port.shape, batch, &Port::Size::text);
    FATWOOD_CHECK_VALUE(found != port.shape.end() && std::ranges::count_if(port.shape, uses) == 1,
                        "The ", kind, " ", shown(port.name), " is ", port.description,
                        ", and must have the batch size ", shown(batch), " exactly once.", fix);
    axes.push_back(found - port.shape.begin());
  }
  return axes;
}

// Empty if the proof allows it.
std::string why_apart(const Json& proof, const program::Stored& program) {
  if (proof.is_null()) {
    FATWOOD_CHECK_VALUE(program.changing.empty(), "The program changes ",
                        shown(*program.changing.begin()), ", and has no proof that this keeps ",
                        "nothing of one request for the next. ", kHowToProve);
    return str("The program has no proof that its rows are independent. ", kHowToProve);
  }
  proof.allow_keys({"axis", "least_rows", "apart", "refused"});
  FATWOOD_CHECK_VALUE(!proof.find("refused"),
                      "One client's answer could depend on another's data: ",
                      files::printable(proof["refused"].text(), kColumns));
  if (proof.find("axis")) {
    return "";
  }
  const std::string reason = files::printable(proof["apart"].text(), kColumns);
  return reason.empty() ? "The program does not say why." : reason;
}

bool is_same_form(const Port& a, const Port& b) {
  return a.name == b.name && a.type == b.type &&
         std::ranges::equal(a.shape, b.shape, {}, &Port::Size::fixed, &Port::Size::fixed);
}

}  // namespace

Joining::Joining(const program::Stored& program, std::span<const Json> proofs) {
  std::exception_ptr first_error;
  for (const auto& graph : program.graphs) {
    const Json& proof = proofs.empty() ? graph->rows : proofs[graphs_.size()];
    Alternative& own = graphs_.emplace_back(Alternative{graph, program::Signature(*graph)});
    try {
      const std::string batch = batch_symbol(own.signature, proof);
      Axes axes = axes_of(own.signature.inputs, batch, "input", kHowToExport);
      own.output_axes = axes_of(own.signature.outputs, batch, "output",
                                " Have the model return one row for each that it takes.");
      own.input_axes = std::move(axes);
    } catch (const ValueError&) {
      first_error = first_error ? first_error : std::current_exception();
    }
    if (!own.input_axes.empty() || !proof.is_null()) {
      own.why_apart = why_apart(proof, program);
    }
    if (proof.find("least_rows")) {
      own.least_rows = proof["least_rows"].count();
    }
    for (const program::Node& node : graph->stages[0].nodes) {
      if (!node.op && graph->follows_from_inputs(node.condition)) {
        own.guards.push_back(&node.condition);
      }
    }
  }
  const auto rank = [](const Alternative& alternative) {
    return std::pair(alternative.input_axes.empty(), !alternative.why_apart.empty());
  };
  usual_ = std::ranges::min_element(graphs_, {}, rank) - graphs_.begin();
  if (input_axes().empty()) {
    std::rethrow_exception(first_error);
  }
}

bool Joining::joins(size_t graph) const {
  const Alternative& own = graphs_[graph];
  return own.why_apart.empty() && own.input_axes == input_axes() &&
         own.output_axes == output_axes();
}

void Joining::check_replaceable_by(const Joining& other) const {
  const program::Signature &own = graphs_[usual_].signature,
                           &next = other.graphs_[other.usual_].signature;
  FATWOOD_CHECK_VALUE(
      std::ranges::equal(own.inputs, next.inputs, is_same_form) &&
          std::ranges::equal(own.outputs, next.outputs, is_same_form) &&
          input_axes() == other.input_axes() && output_axes() == other.output_axes(),
      "The new program's inputs or outputs differ from the old one's in a name, a type, a shape "
      "or the place of the batch. Give it a batcher of its own.");
}

int64_t Joining::Alternative::check(const TensorList& inputs) const {
  FATWOOD_CHECK_TYPE(inputs.size() == signature.inputs.size(), "The program takes ",
                     signature.inputs.size(), " inputs, and was given ", inputs.size(), ".");
  int64_t count = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    const Port& port = signature.inputs[i];
    const auto mismatch = [&] {
      return "The input " + shown(port.name) + " must be " + port.description + ", and is " +
             describe(input) + ".";
    };
    FATWOOD_CHECK_TYPE(input.defined() && input.form() != Tensor::Form::kOther, "The input ",
                       shown(port.name), " must be a dense tensor.");
    FATWOOD_CHECK_TYPE(input.type() == port.type, mismatch());
    const auto fits = [](int64_t size, const Port::Size& own) {
      return own.fixed < 0 || own.fixed == size;
    };
    FATWOOD_CHECK_VALUE(std::ranges::equal(input.sizes(), port.shape, fits), mismatch());
    if (!input_axes.empty()) {
      count = i ? count : input.size(input_axes[i]);
      FATWOOD_CHECK_VALUE(input.size(input_axes[i]) == count, mismatch(), " The first input has ",
                          count, " rows.");
    }
  }
  return count;
}

std::optional<int64_t> Joining::check(const TensorList& inputs) const {
  try {
    return graphs_[usual_].check(inputs);
  } catch (const ValueError&) {
    const auto fits = [&](const Alternative& other) {
      try {
        return other.check(inputs), true;
      } catch (const ValueError&) {
        return false;
      }
    };
    if (std::ranges::none_of(graphs_, fits)) {
      throw;
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t axis = input_axes()[i];
    if (axis >= inputs[i].dim() || inputs[i].size(axis) != inputs[0].size(input_axes()[0])) {
      return {};
    }
  }
  return inputs[0].size(input_axes()[0]);
}

bool Joining::Alternative::takes(const TensorList& inputs) const {
  std::vector<Scalar> symbols(graph->symbols.size());
  const std::vector<program::Input>& wanted = graph->stages[0].inputs;
  for (const bool binds : {true, false}) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].dim() != std::ssize(wanted[i].shape)) {
        return false;
      }
      for (int64_t axis = 0; axis < inputs[i].dim(); ++axis) {
        const program::Dimension& dimension = wanted[i].shape[axis];
        const int64_t size = inputs[i].size(axis);
        if (binds && dimension.binds) {
          symbols[*dimension.size.symbol()] = size;
        } else if (!binds && dimension.size.evaluate(symbols).integer() != size) {
          return false;
        }
      }
    }
  }
  return std::ranges::all_of(guards,
                             [&](auto* guard) { return guard->evaluate(symbols).boolean(); });
}

std::optional<size_t> Joining::graph_of(const TensorList& inputs) const {
  for (size_t i = 0; i < graphs_.size(); ++i) {
    if (graphs_[i].takes(inputs)) {
      return i;
    }
  }
  return {};
}

std::optional<size_t> Joining::graph_for(std::span<const TensorList* const> requests,
                                         const TensorList& joined) const {
  const std::optional<size_t> graph = graph_of(*requests[0]);
  const auto goes_there = [&](const TensorList* inputs) {
    return graph_of(*inputs) == graph &&
           inputs->front().size(input_axes()[0]) >= graphs_[*graph].least_rows;
  };
  const bool may_join = graph && joins(*graph) && graphs_[*graph].takes(joined) &&
                        std::ranges::all_of(requests, goes_there);
  return may_join ? graph : std::nullopt;
}

}  // namespace fatwood::serving
