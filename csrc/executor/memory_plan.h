// Places the results of kernels in one arena, by their lifetimes.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "csrc/program/graph.h"

namespace fatwood::executor {

// For one set of input sizes.
struct Plan {
  struct Place {
    size_t offset = 0;
    size_t bytes = 0;  // 0 if the value is not in the arena.
  };

  std::vector<int64_t> sizes;
  std::vector<Place> places;  // By slot.
  size_t bytes = 0;
};

class Planner {
 public:
  static constexpr size_t kKeptPlans = 32;

  Planner(const program::Graph& graph,
          const std::function<bool(const program::Node&)>& follows_plan);

  // The frame has those inputs.
  std::shared_ptr<const Plan> plan_for(const program::Frame& frame) const;

 private:
  struct Lifetime {
    const program::Binding* binding;
    size_t first;  // Nodes are numbered through all the stages.
    size_t last;
    std::vector<size_t> heir_of;  // Lifetimes that end at `first`, and whose place it may take.
  };

  // Whether nothing outside the executor can keep the value or its memory. The exception is a
  // weight's gradient, which the Module gives back before it runs again.
  bool is_private(program::Slot value) const { return is_private_[value]; }

  // Whether the sizes of the first stage's inputs settle all these symbols.
  bool are_planned(const std::vector<program::Slot>& symbols) const;

  void find_private(const program::Graph& graph, const std::vector<program::Slot>& roots);
  std::shared_ptr<const Plan> make_plan(const program::Frame& frame) const;

  bool is_training_;
  size_t input_symbols_ = 0;
  std::vector<bool> is_private_;
  std::vector<Lifetime> lifetimes_;  // In the order of their starts.

  mutable std::mutex mutex_;
  mutable std::list<std::shared_ptr<const Plan>> kept_;  // The last used comes first.
};

}  // namespace fatwood::executor
