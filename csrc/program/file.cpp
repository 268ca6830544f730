#include "csrc/program/file.h"

#include <ATen/ops/from_blob.h>

#include "csrc/program/alternatives.h"
#include "csrc/program/effects.h"
#include "csrc/program/turns.h"
#include "csrc/storage/types.h"

namespace fatwood::program {
namespace {

using files::FormatError;
using storage::shown;

constexpr storage::Format kFormat{"program", 2};

// A tensor, since safetensors limits its header to 100 MB.
std::string graph_name(size_t index) {
  return index ? "fatwood/graph/" + std::to_string(index) : "fatwood/graph";
}

// Copies, so that calls need not wait for the disk.
void copy_changing(const Stored& program, storage::Tensors& tensors) {
  c10::Device device = c10::kCPU;
  for (const std::string& name : program.changing) {
    device = device.is_cpu() ? tensors.at(name).device() : device;
  }
  const auto turn = program.turns->take(device);
  for (const std::string& name : program.changing) {
    tensors.at(name) = tensors.at(name).to(at::kCPU, tensors.at(name).scalar_type(), false, true);
  }
}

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
    : Stored(Graphs{std::make_shared<const Graph>(std::move(given))}, available) {}

Stored::Stored(Graphs given, const storage::Tensors& available)
    : graphs(std::move(given)), graph(graphs.at(0)), turns(std::make_shared<Turns>()) {
  if (graphs.size() > 1) {
    check_alternatives(graphs);
  }
  for (const auto& alternative : graphs) {
    const Effects effects(*alternative);
    for (const Weight& weight : alternative->weights) {
      if (alternative->stores(weight)) {
        const auto found = available.find(weight.name);
        if (found == available.end()) {
          throw FormatError("It lacks the tensor " + shown(weight.name) + ".");
        }
        check_fits(weight, found->second, "the file");
        tensors.insert(*found);
        if (effects.writes(weight.value)) {
          changing.insert(weight.name);
        }
      }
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
  storage::TensorFile file{program.tensors, std::string(name_of(program.graph->kind))};
  copy_changing(program, file.tensors);
  for (size_t i = 0; i < program.graphs.size(); ++i) {
    const std::string& text = program.graphs[i]->text;
    file.add(graph_name(i),
             at::from_blob(const_cast<char*>(text.data()), std::ssize(text), at::kByte));
  }
  storage::write_tensor_file(path, kFormat, file);
}

Stored load(const std::string& path, Kind kind) {
  files::InputFile input(path);
  return load(input, kind);
}

Stored load(files::InputFile& input, Kind kind) {
  return storage::reading(input.path(), [&] {
    storage::TensorFile file = storage::read_tensor_file(input, kFormat);
    Stored::Graphs graphs;
    do {
      const at::Tensor text = file.take(graph_name(graphs.size()));
      graphs.push_back(std::make_shared<const Graph>(
          std::string(static_cast<const char*>(text.const_data_ptr()), text.nbytes())));
    } while (file.tensors.contains(graph_name(graphs.size())));
    if (const Kind found = graphs[0]->kind; found != kind) {
      throw FormatError(c10::str("It is a program for ", name_of(found), ", and one for ",
                                 name_of(kind), " is needed here. Give it to ", user_of(found),
                                 "."));
    }
    Stored stored(std::move(graphs), file.tensors);
    if (stored.tensors.size() != file.tensors.size()) {
      throw FormatError("It has tensors that its graph does not name.");
    }
    return stored;
  });
}

}  // namespace fatwood::program
