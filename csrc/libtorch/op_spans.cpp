// Makes spans of torch's ops, backward functions and `record_function` blocks.
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "csrc/profiler/ops.h"
#include "csrc/profiler/span.h"

namespace fatwood::profiler {
namespace {

class ShapeWords {
 public:
  explicit ShapeWords(c10::ArrayRef<const c10::IValue> inputs) {
    for (const c10::IValue& input : inputs) {
      const size_t before = size_;
      if (!add_input(input)) {
        // An input that does not fit is written as one with no shape.
        size_ = before;
        add(0);
      }
    }
  }

  std::span<const int64_t> words() const { return {words_, size_}; }

 private:
  static constexpr size_t kMaxWords = 256;

  bool add(int64_t word) {
    if (size_ == kMaxWords) {
      return false;
    }
    words_[size_++] = word;
    return true;
  }

  bool add_tensor(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.is_nested() ||
        tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
      return add(0);
    }
    const at::IntArrayRef sizes = tensor.sizes();
    return add(static_cast<int64_t>(sizes.size())) &&
           std::all_of(sizes.begin(), sizes.end(), [this](int64_t size) { return add(size); });
  }

  bool add_input(const c10::IValue& input) {
    if (!input.isTensorList()) {
      return input.isTensor() ? add_tensor(input.toTensor()) : add(0);
    }
    const auto list = input.toListRef();
    return add(-static_cast<int64_t>(list.size())) &&
           std::all_of(list.begin(), list.end(),
                       [this](const c10::IValue& item) { return add_tensor(item.toTensor()); });
  }

  int64_t words_[kMaxWords];
  size_t size_ = 0;
};

// torch keeps a token for us only on the heap, so this serves where the thread cannot keep it.
struct Context final : at::ObserverContext {
  Token token;
};

std::unique_ptr<at::ObserverContext> start(const at::RecordFunction& function,
                                           std::span<const int64_t> shapes) {
  const bool is_backward = function.scope() == at::RecordScope::BACKWARD_FUNCTION;
  // A block of the user's may end on another thread.
  const bool is_block = function.scope() == at::RecordScope::USER_SCOPE;
  const Details details{
      .kind = is_backward ? Kind::kBackward
              : is_block  ? Kind::kSpan
                          : Kind::kOp,
      .link = Link::of(is_backward ? function.forwardThreadId() : function.threadId(),
                       function.seqNr()),
      .shapes = shapes,
      .is_async = is_block && function.isAsync()};
  if (!is_block && begin_kept(&function, function.name(), details)) {
    return nullptr;
  }
  auto context = std::make_unique<Context>();
  begin(context->token, function.name(), details);
  return context;
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function) {
  return start(function, {});
}

std::unique_ptr<at::ObserverContext> on_start_with_shapes(const at::RecordFunction& function) {
  return start(function, ShapeWords(function.inputs()).words());
}

void on_end(const at::RecordFunction& function, at::ObserverContext* context) {
  context ? end_quietly(static_cast<Context*>(context)->token) : end_kept(&function);
}

// torch's header allows global callbacks to change only at start-up. In every supported version
// the list has a lock and each thread a versioned copy, and torch's own profiler changes it at any
// time. A callback that stayed, even disabled, would be copied for each backward function.
class Observer final : public OpObserver {
 public:
  explicit Observer(bool shapes)
      : handle_(at::addGlobalCallback(
            at::RecordFunctionCallback(shapes ? &on_start_with_shapes : &on_start, &on_end)
                .needsInputs(shapes)
                .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                         at::RecordScope::USER_SCOPE}))) {}

  ~Observer() override { at::removeCallback(handle_); }

 private:
  at::CallbackHandle handle_;
};

[[maybe_unused]] const auto installed = observe_ops =
    [](bool shapes) -> std::unique_ptr<OpObserver> { return std::make_unique<Observer>(shapes); };

}  // namespace

}  // namespace fatwood::profiler
