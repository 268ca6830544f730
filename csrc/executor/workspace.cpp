#include "csrc/executor/workspace.h"

#include <algorithm>

#include "csrc/base/copy.h"
#include "csrc/executor/arenas.h"

namespace fatwood::executor {
namespace {

// A smaller arena stays with its workspace, which spares a small model the pool's lock.
constexpr size_t kLeastShared = 128 << 10;

}  // namespace

Workspace::Workspace(const program::Graph& graph, Device device)
    : frame{device, TensorList(graph.value_count), std::vector<Scalar>(graph.symbols.size())},
      turned(graph.value_count) {}

void Workspace::follow(std::shared_ptr<const Plan> plan) {
  if (plan->bytes > (arena_ ? arena_->bytes() : 0)) {
    arena_.reset();  // What was lent keeps the old memory.
    has_lent_ = false;
    arena_ = take_arena(plan->bytes);
  }
  plan_ = std::move(plan);
}

void Workspace::finish(const void* user) {
  for (Tensor& value : frame.values) {
    value.reset();
  }
  turned.clear();
  if (arena_ && arena_->bytes() >= kLeastShared && !has_lent_) {
    give_back_arena(std::move(arena_), user);
  }
}

Tensor Workspace::hand_over(Tensor output) {
  if (holds(output)) {
    has_lent_ = true;
  } else if (output.defined() && std::ranges::binary_search(hidden, output.memory()->identity())) {
    return clone_as_laid_out(output);
  }
  return output;
}

const Tensor& Workspace::make(program::Slot value, Ints sizes, Ints strides, Type type) {
  const Plan::Place place = plan_ ? plan_->places[value] : Plan::Place();
  if (place.bytes == 0 || bytes_for(sizes, type) > place.bytes) {
    return frame.values[value] = empty(sizes, type, strides);
  }
  return frame.values[value] = Tensor(arena_, type, sizes, strides, place.offset / bytes_of(type));
}

void Workspace::settle(program::Slot value) {
  const Tensor made = frame.values[value];
  if (plan_ && made.is_plain() && made.numel() > 0 && !holds(made) &&
      made.nbytes() <= plan_->places[value].bytes && made.extent() == made.numel() &&
      !std::ranges::count(made.strides(), 0)) {
    copy(make(value, made.sizes(), made.strides(), made.type()), made);
  }
}

}  // namespace fatwood::executor
