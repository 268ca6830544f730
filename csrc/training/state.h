// All that changes as a model trains.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "csrc/storage/tensor_file.h"

namespace fatwood::training {

// A transient weight is a buffer that is not in the module's state_dict.
enum class Use { kParameter, kFrozen, kBuffer, kTransient };

Use use_named(std::string_view name);
std::string_view name_of(Use use);

struct Weight {
  std::string name;
  std::vector<std::string> aliases;  // Its other names, if it is tied.
  Use use;
  Tensor data;  // Modules hold it, so it is changed only in place.
  Tensor gradient;

  bool is_parameter() const { return use == Use::kParameter || use == Use::kFrozen; }
};

using Property = std::variant<int64_t, double, std::string>;

struct OptimizerState {
  int64_t step = 0;
  double learning_rate = 0;
  storage::Tensors moments;
};

// Dynamic loss scaling for float16, with the constants of torch's GradScaler.
struct LossScale {
  double value = 65536;
  int64_t good_steps = 0;

  void update(bool gradients_are_finite);
};

class State {
 public:
  // Throws if a name is taken.
  void add(Weight weight);

  // By any of its names. Null if there is none.
  Weight* find(const std::string& name);

  // The same, with an error for a name that is unknown.
  Weight& at(const std::string& name);

  const std::vector<Weight>& weights() const { return weights_; }

  // Copies into a weight, converting the type and the device.
  void check_assignable(const std::string& name, const Tensor& data);
  void assign(const std::string& name, const Tensor& data);

  void drop_gradients();

  // The first Module decides where the tensors live.
  void place_on(Device device);

  std::string base;  // Stands for the frozen weights, if the programs hold those.
  std::map<std::string, Property> properties;
  std::optional<OptimizerState> optimizer;
  LossScale loss_scale;

  // The random numbers of a training step depend on these two alone.
  int64_t seed = 0;
  int64_t train_steps = 0;

  bool resets_gradients = false;    // The next backward pass replaces them, and does not add.
  bool gradients_consumed = false;  // The optimizer has stepped since the last backward pass.
  uint64_t revision = 0;            // Counts the changes to parameters.

 private:
  std::vector<Weight> weights_;
  std::map<std::string, size_t> places_;
  std::optional<Device> device_;
};

// A State that modules, optimizers and threads share.
class Checkpoint {
 public:
  class Locked {
   public:
    explicit Locked(Checkpoint& owner) : lock_(owner.mutex_), state_(owner.state_) {}
    State* operator->() const { return &state_; }
    State& operator*() const { return state_; }

   private:
    std::lock_guard<std::mutex> lock_;
    State& state_;
  };

  explicit Checkpoint(State state) : state_(std::move(state)) {}

  // Not while holding the GIL, which an op written in Python takes under this lock.
  Locked lock() { return Locked(*this); }

 private:
  std::mutex mutex_;
  State state_;
};

}  // namespace fatwood::training
