#include "csrc/program/file.h"

#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/base/zero_pages.h"
#include "csrc/program/alternatives.h"
#include "csrc/program/effects.h"
#include "csrc/program/state.h"
#include "csrc/program/turns.h"
#include "csrc/storage/types.h"

namespace fatwood::program {
namespace {

using files::FormatError;
using storage::shown;

constexpr storage::Format kFormat{.kind = "program", .version = 3, .mapped_since = 3};

constexpr const char* kOperators = "fatwood/operators";

// A tensor, since safetensors limits its header to 100 MB.
std::string graph_name(size_t index) {
  return index ? "fatwood/graph/" + std::to_string(index) : "fatwood/graph";
}

Tensor tensor_over(const std::string& text) {
  return {host().wrap(const_cast<char*>(text.data()), text.size(), kCpu, nullptr),
          Type::kUInt8,
          {std::ssize(text)}};
}

std::string take_text(storage::TensorFile& file, const std::string& name) {
  const Tensor text = file.take(name);
  return {text.data<char>(), text.nbytes()};
}

std::string describe_operators(const Stored::Graphs& graphs) {
  std::map<std::string, storage::Json> all;
  for (const auto& graph : graphs) {
    for (const auto& [name, op] : graph->operators.used()) {
      all.emplace(name, op->description);
    }
  }
  return storage::Json(storage::Json::Object(all.begin(), all.end())).dump();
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
    : all(std::move(given)), turns(std::make_shared<Turns>()) {
  if (all.size() > 1) {
    check_alternatives(all);
  }
  graphs = at_entry(all.at(0)->entry).graphs, graph = all[0];
  for (const auto& alternative : all) {
    const Effects effects(*alternative);
    for (const Weight& weight : alternative->weights) {
      if (weight.role == Role::kState) {
        if (state.insert(weight.name).second) {
          tensors[weight.name] = zero_pages(weight.shape, weight.type);
          changing.insert(weight.name);
        }
        check_fits(weight, tensors.at(weight.name), "another graph");
      } else if (alternative->stores(weight)) {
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

Stored Stored::at_entry(const std::string& name) const {
  const auto is_named = [&](const auto& other) { return other->entry == name; };
  const auto begin = std::ranges::find_if(all, is_named);
  if (begin == all.end()) {
    std::string known;
    for (const std::string& entry : entries()) {
      known += (known.empty() ? "" : ", ") + shown(entry);
    }
    throw ValueError("The program has no entry point named " + shown(name) + ". It has " +
                     (known.empty() ? "only one, with no name" : known) + ".");
  }
  Stored entry = *this;
  entry.graphs.assign(begin, std::find_if_not(begin, all.end(), is_named));
  entry.place = begin - all.begin(), entry.graph = *begin;
  return entry;
}

std::vector<std::string> Stored::entries() const {
  std::vector<std::string> names;
  for (const auto& other : all) {
    if (!other->entry.empty() && (names.empty() || names.back() != other->entry)) {
      names.push_back(other->entry);
    }
  }
  return names;
}

Sources sources_of(const storage::Tensors& tensors) {
  Sources sources;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.memory()->source) {
      sources.insert(tensor.memory()->source);
    }
  }
  return sources;
}

void check_fits(const Weight& weight, const Tensor& tensor, std::string_view holder) {
  if (tensor.type() != weight.type || tensor.sizes() != weight.shape) {
    throw FormatError(str("The program needs ", shown(weight.name), " as ",
                          describe(weight.type, weight.shape), ", and ", holder, " has ",
                          describe(tensor), ". Use files that were made together."));
  }
}

void save(const Stored& program, const std::string& path) {
  storage::TensorFile file{program.tensors, std::string(name_of(program.graph->kind))};
  for (const auto& source : sources_of(program.tensors)) {
    source->check();
  }
  Stored buffers = program;
  for (const std::string& name : program.state) {
    file.tensors.erase(name), buffers.changing.erase(name);
  }
  for (auto& [name, tensor] : read_changing(buffers)) {  // So calls need not wait for the disk.
    file.tensors.at(name) = std::move(tensor);
  }
  for (size_t i = 0; i < program.all.size(); ++i) {
    file.add(graph_name(i), tensor_over(program.all[i]->text));
  }
  const std::string operators = describe_operators(program.all);
  file.add(kOperators, tensor_over(operators));
  storage::write_tensor_file(path, kFormat, file);
}

Stored load(const std::string& path, Kind kind) {
  files::InputFile input(path);
  return load(input, kind);
}

Stored load(files::InputFile& input, Kind kind) {
  return storage::reading(input.path(), [&] {
    storage::TensorFile file = storage::read_tensor_file(input, kFormat);
    const Operators operators = file.tensors.contains(kOperators)
                                    ? Operators(storage::Json::parse(take_text(file, kOperators)))
                                    : Operators();
    Stored::Graphs graphs;
    do {
      graphs.push_back(
          std::make_shared<const Graph>(take_text(file, graph_name(graphs.size())), operators));
    } while (file.tensors.contains(graph_name(graphs.size())));
    if (const Kind found = graphs[0]->kind; found != kind) {
      throw FormatError(str("It is a program for ", name_of(found), ", and one for ", name_of(kind),
                            " is needed here. Give it to ", user_of(found), "."));
    }
    Stored stored(std::move(graphs), file.tensors);
    if (stored.tensors.size() - stored.state.size() != file.tensors.size()) {
      throw FormatError("It has tensors that its graph does not name.");
    }
    for (const std::string& name : stored.changing) {  // The file's pages must stay as they are.
      Tensor& tensor = stored.tensors.at(name);
      tensor = tensor.memory()->source ? clone(tensor) : tensor;
    }
    return stored;
  });
}

}  // namespace fatwood::program
