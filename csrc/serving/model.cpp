#include "csrc/serving/model.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <cstring>

#include "csrc/executor/workspace.h"
#include "csrc/storage/types.h"

namespace fatwood::serving {
namespace {

using program::Port;
using storage::shown;

constexpr const char* kHowToExport =
    " Export it with dynamic_shapes={\"x\": {0: torch.export.Dim(\"batch\")}}, with that one Dim "
    "for every input. In an ONNX model, give those dimensions one name.";

// The first size that varies in the first input.
std::string batch_symbol(const program::Signature& signature) {
  for (const Port& first : std::span(signature.inputs).first(!signature.inputs.empty())) {
    for (const Port::Size& size : first.shape) {
      if (size.symbols == std::vector{size.text}) {
        return size.text;
      }
    }
  }
  C10_THROW_ERROR(ValueError, c10::str("The program has no symbolic batch size.", kHowToExport));
}

std::vector<int64_t> axes_of(const std::vector<Port>& ports, const std::string& batch,
                             const char* kind, const char* fix) {
  std::vector<int64_t> axes;
  for (const Port& port : ports) {
    const auto uses = [&](const Port::Size& size) {
      return std::ranges::count(size.symbols, batch);
    };
    const auto found = std::ranges::find(port.shape, batch, &Port::Size::text);
    TORCH_CHECK_VALUE(found != port.shape.end() && std::ranges::count_if(port.shape, uses) == 1,
                      "The ", kind, " ", shown(port.name), " is ", port.description,
                      ", and must have the batch size ", shown(batch), " exactly once.", fix);
    axes.push_back(found - port.shape.begin());
  }
  return axes;
}

// The commonest way in which one row's result would depend on the others.
void check_batch_norms(const program::Graph& graph) {
  for (const program::Node& node : graph.stages[0].nodes) {
    if (node.op && node.op->name.find("batch_norm") != std::string::npos) {
      const auto training = node.op->schema.argumentIndexWithName("training");
      TORCH_CHECK_VALUE(
          !training || !node.arguments[*training].evaluate({c10::kCPU, {}, {}}).toBool(),
          "The program normalises over its batch, so joined requests would change each other's "
          "results. Export the model in eval mode.");
    }
  }
}

bool is_block(const at::Tensor& tensor) {
  return kernels::is_plain(tensor) && tensor.is_cpu() && tensor.is_contiguous();
}

// Without the dispatcher where it can: for a small model, these copies are most of the work.
at::Tensor copy_rows(const at::Tensor& from, int64_t axis, int64_t first, int64_t count,
                     c10::Device device) {
  if (axis != 0 || !is_block(from) || !device.is_cpu() || from.numel() == 0) {
    return from.narrow(axis, first, count).to(device, from.scalar_type(), false, true);
  }
  at::DimVector sizes(from.sizes());
  const size_t row = from.nbytes() / std::exchange(sizes[0], count);
  at::Tensor copy = executor::allocate(sizes, {}, from.scalar_type());
  if (count) {
    std::memcpy(copy.mutable_data_ptr(),
                static_cast<const char*>(from.const_data_ptr()) + first * row, count * row);
  }
  return copy;
}

bool is_same_form(const Port& a, const Port& b) {
  return a.name == b.name && a.type == b.type &&
         std::ranges::equal(a.shape, b.shape, {}, &Port::Size::fixed, &Port::Size::fixed);
}

}  // namespace

Model::Model(std::shared_ptr<const executor::Program> program)
    : program_(std::move(program)), signature_(*program_->stored().graph) {
  const std::string batch = batch_symbol(signature_);
  input_axes_ = axes_of(signature_.inputs, batch, "input", kHowToExport);
  output_axes_ = axes_of(signature_.outputs, batch, "output",
                         " Have the model return one row for each that it takes.");
  check_batch_norms(*program_->stored().graph);
}

void Model::check_replaceable_by(const Model& other) const {
  TORCH_CHECK_VALUE(
      std::ranges::equal(signature_.inputs, other.signature_.inputs, is_same_form) &&
          std::ranges::equal(signature_.outputs, other.signature_.outputs, is_same_form) &&
          input_axes_ == other.input_axes_ && output_axes_ == other.output_axes_,
      "The new program's inputs or outputs differ from the old one's in a name, a type or a "
      "shape. Give it a batcher of its own.");
}

Rows Model::admit(const Tensors& inputs) const {
  TORCH_CHECK_TYPE(inputs.size() == input_axes_.size(), "The program takes ", input_axes_.size(),
                   " inputs, and was given ", inputs.size(), ".");
  const executor::PlainDispatch plain;
  Rows rows;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor& input = inputs[i];
    const Port& port = signature_.inputs[i];
    const auto mismatch = [&] {
      return "The input " + shown(port.name) + " must be " + port.description + ", and is " +
             storage::describe(input) + ".";
    };
    TORCH_CHECK_TYPE(input.layout() == at::kStrided && !input.is_nested(), "The input ",
                     shown(port.name), " must be a dense tensor.");
    TORCH_CHECK_TYPE(input.scalar_type() == port.type, mismatch());
    const auto fits = [](int64_t size, const Port::Size& own) {
      return own.fixed < 0 || own.fixed == size;
    };
    TORCH_CHECK_VALUE(std::ranges::equal(input.sizes(), port.shape, fits), mismatch());
    const int64_t axis = input_axes_[i];
    rows.count = i ? rows.count : input.size(axis);
    TORCH_CHECK_VALUE(input.size(axis) == rows.count, mismatch(), " The first input has ",
                      rows.count, " rows.");
    for (int64_t each = 0; each < input.dim(); ++each) {
      rows.shapes.push_back(each == axis ? input.is_cpu() : input.size(each));
    }
    rows.tensors.push_back(copy_rows(input, axis, 0, rows.count, input.device()));
  }
  return rows;
}

std::vector<Tensors> Model::run(std::span<const Rows* const> requests) const {
  const executor::PlainDispatch plain;
  Tensors joined, parts;
  for (size_t i = 0; i < input_axes_.size(); ++i) {
    parts.clear();
    for (const Rows* rows : requests) {
      parts.push_back(rows->tensors[i]);
    }
    joined.push_back(at::cat(parts, input_axes_[i]));
  }
  const Tensors outputs = program_->run(program_->placed(std::move(joined)));

  std::vector<Tensors> results(requests.size());
  const c10::Device device = requests[0]->tensors[0].device();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const at::Tensor output = outputs[i].to(device).contiguous();
    int64_t first = 0;
    for (size_t request = 0; request < requests.size(); ++request) {
      const int64_t count = requests[request]->count;
      results[request].push_back(copy_rows(output, output_axes_[i], first, count, device));
      first += count;
    }
  }
  return results;
}

}  // namespace fatwood::serving
