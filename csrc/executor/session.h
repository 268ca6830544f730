#pragma once

#include "csrc/executor/program.h"

namespace fatwood::executor {

// A program with its weights bound, and all that changes as it runs: the buffers and state that it
// writes to, and the memory and random numbers of its runs. Threads may use it at once.
class Session {
 public:
  // One way through the stages of a graph. It must end before its session does.
  class Run {
   public:
    Run(Run&&) = default;
    ~Run();

    // Runs the next stage. Executable::run describes it.
    TensorList next(Inputs inputs);

    // Throws what `next` would for wrong inputs, after which the run can still go on.
    void check(Inputs inputs);

    // Whether that output lies in the run's arena, which the session's next run writes over.
    bool holds(const Tensor& output) const { return workspace_->holds(output); }

   private:
    friend class Session;

    Run(Session& session, size_t graph, std::optional<uint64_t> seed);

    Session& session_;
    size_t graph_, stage_ = 0;
    std::unique_ptr<Workspace> workspace_;
  };

  // The buffers that calls change are those of `stored` itself, if they are on that device.
  Session(const program::Stored& stored, Device device, bool cuda_graph = false);
  Session(const Session&) = delete;
  ~Session();

  // Another session of the same program, with buffers of its own as they were at first.
  std::shared_ptr<Session> sibling() const;

  // The same, with the buffers as they are now.
  std::shared_ptr<Session> duplicate() const;

  // A sibling with the weights of a checkpoint that was trained over this program's base.
  std::shared_ptr<Session> with_adapter(const std::string& path) const;

  // This very session, as it is called through another entry point.
  std::shared_ptr<Session> at_entry(const std::string& name) const;

  // Gives the buffers their first values again.
  void reset();

  // For a program whose file does not hold all its weights: `find` gives each of the others.
  void bind(const std::function<Tensor(const program::Weight&)>& find);

  // A call of a program for inference, by the first of its graphs that takes it. If none does, that
  // is a GuardError. If calls change buffers, they take turns.
  TensorList call(std::span<const Tensor> inputs);

  // Whether one of its graphs takes these, as far as their types and shapes tell.
  bool accepts(std::span<const Tensor> inputs) const;

  // Copies those of a stage's inputs that are not yet on the device that it wants them on.
  TensorList placed(TensorList inputs, size_t stage = 0) const;

  // Of the first graph. With no seed, random ops draw from the host's generator.
  Run start(std::optional<uint64_t> seed = {}) { return Run(*this, 0, seed); }

  // Runs `function`, whose runs have no seed of their own, as a CUDA graph.
  TensorList replay(std::span<const Tensor> inputs, std::optional<uint64_t> seed,
                    const program::Replays::Function& function);

  bool uses_cuda_graph() const { return replays_ != nullptr; }
  bool is_random() const { return executable(0).is_random(); }
  Device device() const { return executable(0).device(); }
  const program::Graph& graph() const { return *stored_.graph; }

  // With the present buffers, which it shares.
  const program::Stored& stored() const { return stored_; }

  // Of the first graph, in its order.
  const TensorList& weights() const { return bound_[0].weights; }

 private:
  struct Bound {
    TensorList weights;
    std::vector<const void*> identities;
    std::vector<std::unique_ptr<Workspace>> idle;
  };

  Session(std::shared_ptr<const Program> program, program::Stored stored, bool cuda_graph);

  const Executable& executable(size_t graph) const {
    return program_->executables[stored_.place + graph];
  }

  program::Stored as_at_first() const;
  void check_files() const;
  TensorList call_first_that_holds(std::span<const Tensor> inputs);

  std::shared_ptr<const Program> program_;
  program::Stored stored_;
  std::vector<Bound> bound_;  // For each graph.
  std::mutex idle_mutex_;

  std::mutex replays_mutex_;
  std::unique_ptr<program::Replays> replays_;
  Random replays_random_;
};

}  // namespace fatwood::executor
