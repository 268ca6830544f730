#include "csrc/executor/workspace.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "csrc/executor/arenas.h"
#include "csrc/kernels/kernel.h"

namespace fatwood::executor {
namespace {

// A smaller arena stays with its workspace, which spares a small model the pool's lock.
constexpr size_t kLeastShared = 128 << 10;

c10::Storage empty_storage() {
  return c10::Storage(c10::Storage::use_byte_size_t(), 0, c10::GetCPUAllocator(), false);
}

}  // namespace

at::Tensor allocate(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) {
  at::Tensor tensor = strides.empty() ? at::detail::empty_cpu(sizes, type)
                                      : at::detail::empty_strided_cpu(sizes, strides, type);
  ask_for_huge_pages(tensor.storage().data(), tensor.storage().nbytes());
  return tensor;
}

Workspace::Workspace(const program::Graph& graph, c10::Device device)
    : frame{device, std::vector<at::Tensor>(graph.value_count),
            std::vector<c10::Scalar>(graph.symbols.size())},
      arena_(empty_storage()),
      shells_(graph.value_count),
      views_(graph.value_count) {}

void Workspace::follow(std::shared_ptr<const Plan> plan) {
  if (plan->bytes > arena_.nbytes()) {
    // What was lent keeps the old memory.
    if (arena_.nbytes()) {
      std::ranges::fill(shells_, at::Tensor());
      arena_ = empty_storage();
      has_lent_ = false;
    }
    Arena arena = take_arena(plan->bytes);
    arena_.set_data_ptr_noswap(std::move(arena.memory));
    arena_.set_nbytes(arena.bytes);
  }
  if (plan != plan_) {
    plan_ = std::move(plan);
    ++plan_number_;
  }
}

void Workspace::finish(const void* user) {
  stack.clear();
  for (program::Slot value = 0; value < frame.values.size(); ++value) {
    if (frame.values[value].defined()) {
      release(value);
    }
  }
  // The storage itself stays, so that the tensors in it need no change when it has memory again.
  if (const size_t bytes = arena_.nbytes(); bytes >= kLeastShared && !has_lent_) {
    arena_.set_nbytes(0);
    give_back_arena({arena_.set_data_ptr({nullptr, c10::kCPU}), bytes}, user);
  }
}

at::Tensor Workspace::hand_over(at::Tensor output) {
  if (holds(output)) {
    has_lent_ = true;
  } else if (output.defined() && output.has_storage() &&
             (output.use_count() > 1 || output.storage().use_count() > 1) &&
             std::ranges::count(hidden, output.storage().unsafeGetStorageImpl())) {
    return output.clone();
  }
  return output;
}

const at::Tensor& Workspace::point(program::Slot value, const c10::Storage& storage, int64_t offset,
                                   at::IntArrayRef sizes, at::IntArrayRef strides,
                                   at::ScalarType type) {
  at::Tensor& shell = shells_[value];
  if (!shell.defined() || shell.use_count() > 1 || shell.scalar_type() != type) {
    const c10::InferenceMode ordinary(false);
    shell = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage),
                                                     c10::DispatchKeySet(c10::DispatchKey::CPU),
                                                     scalarTypeToTypeMeta(type));
  }
  c10::TensorImpl& impl = *shell.unsafeGetTensorImpl();
  if (!impl.storage().is_alias_of(storage)) {
    impl.set_storage_keep_dtype(storage);
  }
  if (strides.empty() && (impl.sizes() != sizes || !impl.is_contiguous())) {
    impl.set_sizes_contiguous(sizes);
  } else if (!strides.empty() && (impl.sizes() != sizes || impl.strides() != strides)) {
    impl.set_sizes_and_strides(sizes, strides);
  }
  impl.set_storage_offset(offset);
  return frame.values[value] = shell;
}

const at::Tensor& Workspace::make(program::Slot value, at::IntArrayRef sizes,
                                  at::IntArrayRef strides, at::ScalarType type) {
  const Plan::Place place = plan_->places[value];
  const size_t width = c10::elementSize(type);
  size_t bytes = width;
  bool fits = place.bytes > 0;
  for (const int64_t size : sizes) {
    fits &= !__builtin_mul_overflow(bytes, size, &bytes);
  }
  if (!fits || bytes > place.bytes) {
    return frame.values[value] = allocate(sizes, strides, type);
  }
  return point(value, arena_, place.offset / width, sizes, strides, type);
}

void Workspace::remember_view(program::Slot value, const at::Tensor& base) {
  const at::Tensor& view = frame.values[value];
  if (!kernels::is_plain(base) || !kernels::is_plain(view) || !view.is_cpu() ||
      !view.is_alias_of(base) || view.dtype() != base.dtype()) {
    return;
  }
  if (!views_[value]) {
    views_[value] = std::make_unique<View>();
  }
  *views_[value] = {plan_number_,
                    at::DimVector(base.sizes()),
                    at::DimVector(base.strides()),
                    at::DimVector(view.sizes()),
                    at::DimVector(view.strides()),
                    view.storage_offset() - base.storage_offset()};
}

bool Workspace::repeat_view(program::Slot value, const at::Tensor& base) {
  const View* view = views_[value].get();
  if (!view || view->plan_number != plan_number_ || !kernels::is_plain(base) ||
      base.sizes() != at::IntArrayRef(view->base_sizes) ||
      base.strides() != at::IntArrayRef(view->base_strides)) {
    return false;
  }
  point(value, base.storage(), base.storage_offset() + view->offset, view->sizes, view->strides,
        base.scalar_type());
  return true;
}

void Workspace::release(program::Slot value) {
  frame.values[value].reset();
  // A view of other memory must let go of it. If it has become an output, it is the caller's.
  if (at::Tensor& shell = shells_[value]; shell.defined() && !holds(shell)) {
    shell.use_count() > 1 ? shell.reset()
                          : shell.unsafeGetTensorImpl()->set_storage_keep_dtype(arena_);
  }
}

}  // namespace fatwood::executor
