#include "csrc/executor/session.h"

#include <algorithm>

#include "csrc/base/copy.h"
#include "csrc/base/zero_pages.h"
#include "csrc/executor/arenas.h"
#include "csrc/executor/errors.h"
#include "csrc/executor/replayable.h"
#include "csrc/program/adapter.h"
#include "csrc/program/state.h"
#include "csrc/program/turns.h"

namespace fatwood::executor {

Session::Run::Run(Session& session, size_t graph, std::optional<uint64_t> seed)
    : session_(session), graph_(graph) {
  Bound& bound = session.bound_[graph];
  const program::Graph& own = *session.stored_.graphs[graph];
  if (const std::lock_guard lock(session.idle_mutex_); !bound.idle.empty()) {
    workspace_ = std::move(bound.idle.back());
    bound.idle.pop_back();
  }
  if (!workspace_) {
    workspace_ = std::make_unique<Workspace>(own, session.device());
  }
  for (size_t i = 0; i < bound.weights.size(); ++i) {
    workspace_->frame.values[own.weights[i].value] = bound.weights[i];
  }
  workspace_->hidden = bound.identities;
  workspace_->is_seeded = seed.has_value();
  workspace_->random.restart(seed.value_or(0));
}

Session::Run::~Run() {
  if (workspace_) {
    workspace_->finish(&session_);
    const std::lock_guard lock(session_.idle_mutex_);
    session_.bound_[graph_].idle.push_back(std::move(workspace_));
  }
}

TensorList Session::Run::next(Inputs inputs) {
  const Executable& executable = session_.executable(graph_);
  FATWOOD_CHECK(stage_ < executable.graph().stages.size(), "The run has ended.");
  session_.check_files();
  TensorList outputs = executable.run(stage_++, *workspace_, inputs);
  session_.check_files();
  return outputs;
}

void Session::Run::check(Inputs inputs) {
  const program::Graph& graph = *session_.stored_.graphs[graph_];
  bind_inputs(graph, graph.stages.at(stage_), inputs, workspace_->frame);
}

Session::Session(const program::Stored& stored, Device device, bool cuda_graph)
    : Session(std::make_shared<const Program>(stored, device), stored, cuda_graph) {}

Session::Session(std::shared_ptr<const Program> program, program::Stored stored, bool cuda_graph)
    : program_(std::move(program)), stored_(std::move(stored)), bound_(stored_.graphs.size()) {
  for (const auto& [name, first] : program_->tensors) {
    Tensor& own = stored_.tensors.at(name);
    own = stored_.changing.contains(name) ? moved_to(own, first.device()) : first;
  }
  for (const std::string& name : stored_.state) {
    stored_.tensors.at(name) = moved_to(stored_.tensors.at(name), device());
  }
  bind([](const program::Weight&) { return Tensor(); });
  if (cuda_graph) {
    std::ranges::for_each(program_->executables, check_replayable);
    replays_ = program::provider()->make_replays(device());
  }
}

Session::~Session() { free_arenas_of(this); }

program::Stored Session::as_at_first() const {
  program::Stored stored = stored_;
  stored.turns = std::make_shared<program::Turns>();
  for (const std::string& name : stored.changing) {
    Tensor& tensor = stored.tensors.at(name);
    tensor = stored.state.contains(name) ? zero_pages(tensor.sizes(), tensor.type())
                                         : clone(program_->tensors.at(name));
  }
  return stored;
}

std::shared_ptr<Session> Session::sibling() const {
  return std::shared_ptr<Session>(new Session(program_, as_at_first(), uses_cuda_graph()));
}

std::shared_ptr<Session> Session::duplicate() const {
  std::shared_ptr<Session> other = sibling();
  program::write_changing(other->stored_, program::read_changing(stored_));
  return other;
}

std::shared_ptr<Session> Session::with_adapter(const std::string& path) const {
  program::Stored stored = as_at_first();
  for (auto& [name, tensor] : program::read_adapter(stored, path)) {
    stored.tensors.at(name) = std::move(tensor);
  }
  return std::make_shared<Session>(stored, device(), uses_cuda_graph());
}

std::shared_ptr<Session> Session::at_entry(const std::string& name) const {
  return std::shared_ptr<Session>(new Session(program_, stored_.at_entry(name), uses_cuda_graph()));
}

void Session::reset() {
  const auto turn = stored_.turns->take(device());
  for (const std::string& name : stored_.changing) {
    const Tensor& tensor = stored_.tensors.at(name);
    stored_.state.contains(name) ? clear_pages(tensor) : copy(tensor, program_->tensors.at(name));
  }
}

void Session::bind(const std::function<Tensor(const program::Weight&)>& find) {
  for (size_t i = 0; i < bound_.size(); ++i) {
    const program::Graph& graph = *stored_.graphs[i];
    Bound bound;
    for (const program::Weight& weight : graph.weights) {
      bound.weights.push_back(graph.stores(weight) ? stored_.tensors.at(weight.name)
                                                   : find(weight));
      if (bound.weights.back().defined()) {
        bound.identities.push_back(bound.weights.back().memory()->identity());
      }
    }
    std::ranges::sort(bound.identities);
    bound_[i] = std::move(bound);
  }
}

void Session::check_files() const {
  for (const auto& source : program_->sources) {
    source->check();
  }
}

bool Session::accepts(std::span<const Tensor> inputs) const {
  for (size_t i = 0; i < bound_.size(); ++i) {
    if (executable(i).accepts(inputs)) {
      return true;
    }
  }
  return false;
}

TensorList Session::call_first_that_holds(std::span<const Tensor> inputs) {
  if (bound_.size() == 1) {
    return start().next(inputs);
  }
  // An exception costs microseconds, so graphs for other shapes are asked why only at the end.
  std::vector<std::string> reasons(bound_.size());
  for (const bool explains : {false, true}) {
    for (size_t i = 0; i < bound_.size(); ++i) {
      if (explains ? reasons[i].empty() : executable(i).accepts(inputs)) {
        try {
          return Run(*this, i, {}).next(inputs);
        } catch (const GuardError& error) {
          reasons[i] = error.reason();
        }
      }
    }
  }
  std::string text = str("None of the program's ", reasons.size(), " graphs takes this call. ",
                         "Change the inputs, or export the model with such an example.");
  for (size_t i = 0; i < reasons.size(); ++i) {
    text += str("\n  Graph ", i + 1, ": ", reasons[i]);
  }
  throw GuardError(text);
}

TensorList Session::placed(TensorList inputs, size_t stage) const {
  const std::vector<program::Input>& wanted = graph().stages[stage].inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Device place = i < wanted.size() && wanted[i].on_host ? kCpu : device();
    if (inputs[i].defined() && inputs[i].device() != place) {
      inputs[i] = moved_to(inputs[i], place);
    }
  }
  return inputs;
}

TensorList Session::call(std::span<const Tensor> inputs) {
  const auto turn =
      stored_.changing.empty() ? std::unique_lock<std::mutex>() : stored_.turns->take(device());
  if (!replays_) {
    return call_first_that_holds(inputs);
  }
  const std::lock_guard lock(replays_mutex_);
  TensorList outputs =
      replay(inputs, {}, [this](auto given) { return call_first_that_holds(given); });
  for (Tensor& output : outputs) {
    output = clone_as_laid_out(output);
  }
  return outputs;
}

TensorList Session::replay(std::span<const Tensor> inputs, std::optional<uint64_t> seed,
                           const program::Replays::Function& function) {
  replays_random_.restart(seed.value_or(0));
  return replays_->run(inputs, seed ? &replays_random_ : nullptr, function);
}

}  // namespace fatwood::executor
