// Lets harness.py call one kernel of the core, with no graph, no executor and no torch around it.
#include "tests/kernels/caller.h"

#include <cmath>
#include <cstring>
#include <deque>
#include <optional>
#include <utility>

#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/kernels/quantized/arm_dots.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/unchanging.h"
#include "ops/isa.h"

namespace {

using namespace fatwood;
using kernels::Argument;

Type type_named(std::string_view name) {
  return std::ranges::find(kTypeFacts, name, &TypeFacts::name)->type;
}

struct Result {
  Tensor tensor;
  Scalar number;
};

struct State {
  std::vector<Argument> stack;
  std::deque<Tensor> tensors;
  std::deque<std::string> texts;
  std::deque<std::vector<Argument>> lists;
  std::map<size_t, Result> results;
  std::string message;
} state;

// Takes the elements that it is handed, and spoils them. So a kernel fails its test if it hands one
// over too early, twice or never, or reads it afterwards.
class Taker final : public kernels::Epilogue {
 public:
  explicit Taker(const Tensor& result)
      : size_(bytes_of(result.type())),
        result_(result.mutable_data<char>()),
        taken_(result.nbytes(), kSpoilt) {}

  ~Taker() { std::ranges::copy(taken_, result_); }

  void run(const void* first, int64_t rows, int64_t columns, int64_t pitch) const override {
    int64_t at = static_cast<const char*>(first) - result_;
    for (int64_t row = 0; row < rows; ++row, at += pitch * size_) {
      for (int64_t i = at; i < at + columns * size_; ++i) {
        taken_.at(i) = std::exchange(result_[i], kSpoilt);
      }
    }
  }

 private:
  static constexpr char kSpoilt = static_cast<char>(0xff);  // These make NaN in each type.

  int64_t size_;
  char* result_;
  mutable std::vector<char> taken_;
};

class TestCall final : public kernels::Call {
 public:
  TestCall(bool may_decline, std::string_view wanted, uint64_t key)
      : Call(state.stack, may_decline), wanted_(wanted), key_(key) {}

  size_t result_count() const override { return wanted_.size(); }
  bool wants(size_t index) const override {
    return index < wanted_.size() && wanted_[index] == '1';
  }
  void give(size_t index, Tensor result) override { state.results[index].tensor = result; }
  void give(size_t index, Scalar result) override { state.results[index].number = result; }
  uint64_t random_key() override { return key_++; }

  const kernels::Epilogue* epilogue() override {
    return key_ ? &taker_.emplace(state.results[0].tensor) : nullptr;
  }

  // Like an arena, it holds what was there before: here NaN, or -1. A benchmark's key is 0.
  const Tensor& make(size_t index, Ints sizes, Type type, Ints strides) override {
    Tensor& result = state.results[index].tensor;
    if (key_ || !result.defined()) {
      result = empty(sizes, type, strides);
      std::memset(result.mutable_data(), 0xff, result.nbytes());
    }
    return result;
  }

 private:
  std::string_view wanted_;
  uint64_t key_;
  std::optional<Taker> taker_;
};

}  // namespace

extern "C" {

void reset() { state = {}; }
int instruction_set() { return static_cast<int>(ops::isa()); }

// -1 on other processors than Arm's.
int arm_dots() {
#ifdef __aarch64__
  return static_cast<int>(kernels::quantized::arm_dots());
#else
  return -1;
#endif
}

void set_threads(int64_t count) { host().set_thread_count(count); }

// A line for each: its op, its number of arguments, its rank, its most dimensions and its types.
const char* rows() {
  state.message.clear();
  for (const auto& [op, row] : kernels::core_kernels()) {
    state.message += str(op, " ", row.arguments, " ", row.rank == kernels::Rank::kFirst, " ",
                         row.most_dimensions);
    for (const TypeFacts& facts : kTypeFacts) {
      state.message += row.types.has(facts.type) ? str(" ", facts.name) : "";
    }
    state.message += "\n";
  }
  return state.message.c_str();
}

void push_none() { state.stack.emplace_back(); }
void push_bool(bool value) { state.stack.emplace_back(Scalar(value)); }
void push_integer(int64_t value) { state.stack.emplace_back(Scalar(value)); }
void push_real(double value) { state.stack.emplace_back(Scalar(value)); }
void push_type(const char* name) { state.stack.emplace_back(type_named(name)); }
void push_device() { state.stack.emplace_back(kCpu); }

void push_text(const char* text) {
  state.stack.emplace_back(std::string_view(state.texts.emplace_back(text)));
}

void push_tensor(void* memory, int64_t bytes, const char* type, int64_t rank, const int64_t* sizes,
                 const int64_t* strides, int64_t offset, bool is_unchanging) {
  const Tensor& tensor =
      state.tensors.emplace_back(host().wrap(memory, bytes, kCpu, nullptr), type_named(type),
                                 Ints(sizes, rank), Ints(strides, rank), offset);
  state.stack.emplace_back(&tensor);
  kernels::mark_unchanging({&tensor, is_unchanging}, INT64_MAX);
}

// The last `count` arguments become one.
void join_list(int64_t count) {
  const auto& items = state.lists.emplace_back(state.stack.end() - count, state.stack.end());
  state.stack.resize(state.stack.size() - count);
  state.stack.emplace_back(std::span<const Argument>(items));
}

// Returns "ran", "declined", "not taken" or the error. `wanted` has a 0 or a 1 for each result.
const char* call(const char* op, bool may_decline, const char* wanted, uint64_t key) {
  try {
    const kernels::Row& row = kernels::core_kernels().at(op);
    TestCall call(may_decline, wanted, key);
    return !takes(row, state.stack) ? "not taken" : row.kernel(call) ? "ran" : "declined";
  } catch (const Error& error) {
    return (state.message = error.what()).c_str();
  }
}

// Its type, or null if it is no tensor. `words` gets its memory's address and size, its offset, its
// rank, its sizes and its strides.
const char* result_tensor(int64_t index, int64_t* words) {
  const Tensor& tensor = state.results[index].tensor;
  if (!tensor.defined()) {
    return nullptr;
  }
  *words++ = reinterpret_cast<intptr_t>(tensor.memory()->data());
  *words++ = tensor.memory()->bytes();
  *words++ = tensor.offset();
  *words++ = tensor.dim();
  std::ranges::copy(tensor.strides(), std::ranges::copy(tensor.sizes(), words).out);
  return name_of(tensor.type()).data();
}

double result_number(int64_t index) { return state.results[index].number.real(); }

}  // extern "C"
