#include "csrc/program/file.h"

#include <ATen/ops/from_blob.h>

#include "csrc/storage/types.h"

namespace fatwood::program {
namespace {

using files::FormatError;
using storage::shown;

constexpr storage::Format kFormat{"program", 1};

// A tensor, since safetensors limits its header to 100 MB.
const std::string kGraph = "fatwood/graph";

std::string_view user_of(Kind kind) {
  switch (kind) {
    case Kind::kInference:
      return "fatwood.load";
    case Kind::kTraining:
      return "a Module, as its training model";
    case Kind::kEvaluation:
      return "a Module, as its eval model";
    default:
      return "an Optimizer";
  }
}

}  // namespace

Stored::Stored(Graph given, const storage::Tensors& available)
    : graph(std::make_shared<const Graph>(std::move(given))) {
  for (const Weight& weight : graph->weights) {
    if (graph->stores(weight)) {
      const auto found = available.find(weight.name);
      if (found == available.end()) {
        throw FormatError("It lacks the tensor " + shown(weight.name) + ".");
      }
      check_fits(weight, found->second, "the file");
      tensors.insert(*found);
    }
  }
}

void check_fits(const Weight& weight, const at::Tensor& tensor, std::string_view holder) {
  if (tensor.scalar_type() != weight.type || tensor.sizes() != weight.shape) {
    throw FormatError(c10::str("The program needs ", shown(weight.name), " as ",
                               storage::describe(weight.type, weight.shape), ", and ", holder,
                               " has ", storage::describe(tensor),
                               ". Use files that were made together."));
  }
}

void save(const Stored& program, const std::string& path) {
  const std::string& text = program.graph->text;
  storage::TensorFile file{program.tensors, std::string(name_of(program.graph->kind))};
  file.add(kGraph, at::from_blob(const_cast<char*>(text.data()), std::ssize(text), at::kByte));
  storage::write_tensor_file(path, kFormat, file);
}

Stored load(const std::string& path, Kind kind) {
  files::InputFile input(path);
  return load(input, kind);
}

Stored load(files::InputFile& input, Kind kind) {
  return storage::reading(input.path(), [&] {
    storage::TensorFile file = storage::read_tensor_file(input, kFormat);
    const at::Tensor text = file.take(kGraph);
    Graph graph(std::string(static_cast<const char*>(text.const_data_ptr()), text.nbytes()));
    if (graph.kind != kind) {
      throw FormatError(c10::str("It is a program for ", name_of(graph.kind), ", and one for ",
                                 name_of(kind), " is needed here. Give it to ", user_of(graph.kind),
                                 "."));
    }
    Stored stored(std::move(graph), file.tensors);
    if (stored.tensors.size() != file.tensors.size()) {
      throw FormatError("It has tensors that its graph does not name.");
    }
    return stored;
  });
}

}  // namespace fatwood::program
