// A program's graph, read and checked. docs/formats.md describes the JSON that it is read from.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "csrc/fusion/code.h"
#include "csrc/program/operand.h"
#include "csrc/program/operator.h"
#include "csrc/program/provider.h"

namespace fatwood::program {

enum class Kind { kInference, kTraining, kEvaluation, kOptimizer };
enum class Role { kParameter, kFrozen, kBuffer, kConstant, kMoment, kState };

std::string_view name_of(Kind kind);

struct Weight {
  std::string name;
  Slot value;
  Role role;
  Type type;
  std::vector<int64_t> shape;
  bool on_host;  // It stays on the CPU, whatever the program's device is.
};

struct Dimension {
  Expression size;
  bool binds;  // The size is a symbol, which takes its value from here.
};

// What an input or a result becomes.
struct Binding {
  enum class Form : uint8_t { kUnused, kTensor, kSymbol, kList };

  Form form = Form::kUnused;
  Slot slot = 0;
  Type type = Type::kOther;
  std::vector<Dimension> shape;
  std::vector<Binding> items;

  void list_values(std::vector<Slot>& out) const;
  void list_bound_symbols(std::vector<Slot>& out) const;
  void list_used_symbols(std::vector<Slot>& out) const;
};

struct Input : Binding {
  std::string name;
  std::string description;  // Such as "float32[batch, 32]".
  bool on_host = false;
};

struct Output {
  std::string name;
  Slot value;
  bool of_input;  // In a backward stage: the gradient of an input, and not of a weight.
};

// A call, or with no op a guard.
struct Node {
  std::shared_ptr<const Operator> op;
  std::vector<Operand> arguments;                // One for each that the op has.
  size_t positional = 0;                         // The graph gives that many by place,
  std::vector<size_t> named;                     // and these by name. The others are defaults.
  std::shared_ptr<const ProvidedNode> provided;  // If there is a provider.
  std::vector<Binding> results;
  std::shared_ptr<const fusion::Code> code;  // Of a fused op.
  Expression condition;
  std::string condition_text;
  std::string source;  // Such as "model.py:17".
  std::string module;  // Such as "encoder.layer.0.attention".

  std::vector<Slot> values_read() const;
  std::vector<Slot> values_defined() const;
  std::vector<Slot> values_of(const std::vector<size_t>& argument_indices) const;
};

// Such as " (model.py:17)", or nothing.
std::string place_of(const Node& node);

// Stages run in order, and each may use the values of those before it.
struct Stage {
  std::string name;
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<Output> outputs;
};

struct Graph {
  static constexpr size_t kMaxText = size_t{1} << 30;

  // Anything wrong is a FormatError.
  explicit Graph(std::string json, Operators described = {});

  // One with the same ops.
  Graph rewritten(std::string json) const { return Graph(std::move(json), operators.unused()); }

  std::string text;
  Kind kind;
  std::vector<Weight> weights;
  std::vector<Stage> stages;
  Symbols symbols;
  size_t value_count;
  std::vector<ValueForm> forms;  // By slot.
  Operators operators;

  // The settings.
  size_t returned;  // How many of the first stage's outputs a call returns.
  bool direct;      // Whether direct kernels and planned memory are used.
  bool portable;    // Whether only the core's kernels are, on the CPU.
  bool scales_loss;
  bool keeps_to_plan;  // Whether results that a provider allocates are moved into the arena.
  double learning_rate;
  bool inputs_may_overlap;  // Whether the passes allowed for a write to one input changing another.
  std::string entry;        // The name of its entry point, or nothing.
  std::string base;         // Stands for its frozen weights, if checkpoints leave those out.
  storage::Json rows;       // What export has proven for the batcher, or null.

  // The first stage's inputs give the symbols below this. The others are found as it runs.
  size_t input_symbols;
  bool follows_from_inputs(const Expression& expression) const;

  // Whether that weight is the program's own. A checkpoint holds the others.
  bool stores(const Weight& weight) const {
    return kind == Kind::kInference || weight.role == Role::kConstant;
  }
};

}  // namespace fatwood::program
