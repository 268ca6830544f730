#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/bindings/tensors.h"
#include "csrc/executor/device.h"
#include "csrc/executor/portable.h"
#include "csrc/executor/session.h"
#include "csrc/files/atomic_file.h"
#include "csrc/program/alternatives.h"
#include "csrc/program/print.h"
#include "csrc/program/prune.h"
#include "csrc/program/signature.h"
#include "csrc/program/state.h"

namespace fatwood::bindings {
namespace {

using executor::Session;
using program::Stored;
using storage::Json;

Stored assemble(std::string graph, const storage::Tensors& tensors) {
  return {program::Graph(std::move(graph)), tensors};
}

Stored load(const std::string& path, const std::string& kind) {
  using enum program::Kind;
  return program::load(path, kind == "training"     ? kTraining
                             : kind == "evaluation" ? kEvaluation
                             : kind == "optimizer"  ? kOptimizer
                                                    : kInference);
}

// For the passes: the arguments that it changes, those that its results view, and whether it draws.
auto facts_of(const std::string& name) {
  const auto op = program::Operators().find(name);
  return std::tuple(op->written, op->viewed, op->is_random);
}

// For each op: its number of arguments, the types of its tensors, and their most dimensions.
py::dict core_kernels() {
  py::dict all;
  for (const auto& [op, row] : kernels::core_kernels()) {
    py::list types;
    for (const TypeFacts& facts : kTypeFacts) {
      if (row.types.has(facts.type)) {
        types.append(facts.name);
      }
    }
    all[py::cast(op)] = py::make_tuple(row.arguments, types, row.most_dimensions);
  }
  return all;
}

std::string why_not_portable(const Stored& stored) {
  for (const auto& graph : stored.all) {
    if (std::string reason = executor::why_not_portable(*graph); !reason.empty()) {
      return reason;
    }
  }
  return "";
}

// The arena's size on the CPU, and for each value that a node defines whether it lies there.
auto planned_memory(const std::string& text, const std::map<std::string, int64_t>& sizes) {
  const program::Graph graph(text);
  const executor::Planner planner(graph, [&](const program::Node& node) {
    return executor::Step(graph, node, kCpu, executor::Freedom::kNone).follows_plan();
  });
  program::Frame frame{kCpu, {}, std::vector<Scalar>(graph.symbols.size())};
  for (program::Slot symbol = 0; symbol < graph.input_symbols; ++symbol) {
    frame.symbols[symbol] = sizes.at(graph.symbols.name(symbol));
  }
  const auto plan = planner.plan_for(frame);
  std::vector<bool> is_placed;
  for (const program::Stage& stage : graph.stages) {
    for (const program::Node& node : stage.nodes) {
      for (const program::Slot value : node.values_defined()) {
        is_placed.push_back(plan->places[value].bytes > 0);
      }
    }
  }
  return std::pair(plan->bytes, is_placed);
}

std::vector<std::string> input_names(const Stored& stored) {
  std::vector<std::string> names;
  for (const program::Input& input : stored.graph->stages[0].inputs) {
    names.push_back(input.name);
  }
  return names;
}

std::string calling_convention(const Stored& stored) {
  const Json graph = Json::parse(stored.graph->text);
  return graph.find("python") ? graph["python"].dump() : "null";
}

// The inputs and the outputs, each as its name, its type and its sizes, which are numbers or text.
py::tuple signature(const Stored& stored) {
  const auto convert = [](const std::vector<program::Port>& ports) {
    py::list all;
    for (const program::Port& port : ports) {
      py::list shape;
      for (const program::Port::Size& size : port.shape) {
        size.fixed < 0 ? shape.append(size.text) : shape.append(size.fixed);
      }
      all.append(py::make_tuple(port.name, libtorch::to_torch(port.type), shape));
    }
    return all;
  };
  const program::Signature found(stored);
  return py::make_tuple(convert(found.inputs), convert(found.outputs));
}

void write_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  files::AtomicFile file(path);
  for (const std::string_view piece : pieces) {
    file.write(piece);
  }
  file.sync();
  file.commit();
}

// For graphs that differ from its entry point's own in their settings alone.
Stored with_graphs(const Stored& stored, const std::vector<std::string>& texts) {
  Stored::Graphs graphs = stored.all;
  for (size_t i = 0; i < texts.size(); ++i) {
    graphs.at(stored.place + i) = std::make_shared<const program::Graph>(texts[i]);
  }
  Stored changed(std::move(graphs), stored.tensors);
  changed.turns = stored.turns;
  return changed;
}

std::string show(const Stored& stored) {
  std::string text;
  for (size_t i = 0; i < stored.all.size(); ++i) {
    const program::Graph& graph = *stored.all[i];
    if (stored.all.size() > 1) {
      text += str(i ? "\n" : "", "# Graph ", i + 1, " of ", stored.all.size(),
                  graph.entry.empty() ? "" : ", for ", graph.entry, "\n");
    }
    text += program::show_graph(Json::parse(graph.text));
  }
  return text;
}

const Registration registration([](py::module_& m) {
  py::class_<Stored>(m, "StoredProgram")
      .def("save", &program::save, Released())
      .def("text", [](const Stored& self) { return self.graph->text; })
      .def("tensors", [](const Stored& self) { return self.tensors; })
      .def("state", [](const Stored& self) { return self.state; })
      .def("entries", &Stored::entries)
      .def("save_session", &program::save_session, Released())
      .def("load_session", &program::load_session, Released())
      .def("signature", &signature)
      .def("input_names", &input_names)
      .def("output_count", [](const Stored& self) { return self.graph->returned; })
      .def("calling_convention", &calling_convention, Released())
      .def("graphs", &program::split, Released())
      .def("with_graphs", &with_graphs, Released())
      .def("why_not_portable", &why_not_portable, Released())
      .def("show", &show, Released());
  m.def("join_programs", &program::join, Released());
  m.def("write_file", &write_file, Released());
  m.def("read_safetensors", &storage::read_safetensors, Released());
  m.def(
      "write_safetensors",
      [](const std::string& path, const storage::Tensors& tensors) {
        storage::write_tensor_file(path, {"tensors", 1}, {tensors, ""});
      },
      Released());
  m.def("core_kernels", &core_kernels);
  m.def("op_facts", &facts_of);
  m.def("planned_memory", &planned_memory, Released());
  m.def(
      "prune_graph",
      [](const std::string& text) { return program::prune(program::Graph(text)).text; },
      Released());
  m.def(
      "show_graph",
      [](const std::string& text) {
        return program::show_graph(Json::parse(program::Graph(text).text));
      },
      Released());
  m.def("assemble_program", &assemble, Released());
  m.def("load_program", &load, py::arg("path"), py::arg("kind") = "inference", Released());

  py::class_<Session, std::shared_ptr<Session>>(m, "Session")
      .def(py::init([](const Stored& stored, const std::string& device, bool cuda_graph) {
        const py::gil_scoped_release release;
        return std::make_shared<Session>(stored, executor::device_named(device), cuda_graph);
      }))
      .def("stored", &Session::stored, py::return_value_policy::reference_internal)
      .def("sibling", &Session::sibling, Released())
      .def("duplicate", &Session::duplicate, Released())
      .def("with_adapter", &Session::with_adapter, Released())
      .def("at_entry", &Session::at_entry, Released())
      .def("reset", &Session::reset, Released())
      .def("accepts",
           [](const Session& self, const TensorList& inputs) { return self.accepts(inputs); })
      .def(
          "run", [](Session& self, const TensorList& inputs) { return self.call(inputs); },
          Released());
});

}  // namespace
}  // namespace fatwood::bindings
