// Training, for C++. training.h says what each function does, and docs/training.md is the guide.

#pragma once

#include <string>
#include <vector>

#include "fatwood/tensor.hpp"
#include "fatwood/training.h"

namespace fatwood {
namespace detail {

template <typename Function, typename... Arguments>
std::vector<std::string> get_names(Function function, Arguments... arguments) {
  const char* const* names = nullptr;
  const size_t count = get<size_t>(function, arguments..., &names);
  return {names, names + count};
}

}  // namespace detail

class CheckpointState {
 public:
  explicit CheckpointState(const std::string& path)
      : handle_(detail::get<fatwood_checkpoint*>(fatwood_checkpoint_load, path.c_str())) {}

  void save(const std::string& path, bool include_optimizer_state = false) {
    detail::check(fatwood_checkpoint_save(get(), path.c_str(), include_optimizer_state));
  }

  void set_seed(int64_t seed) { detail::check(fatwood_checkpoint_set_seed(get(), seed)); }

  std::vector<std::string> parameter_names() {
    return detail::get_names(fatwood_checkpoint_parameter_names, get());
  }
  Tensor parameter(const std::string& name) {
    return Tensor(read<fatwood_tensor>(fatwood_checkpoint_get_parameter, name));
  }
  Tensor gradient(const std::string& name) {
    return Tensor(read<fatwood_tensor>(fatwood_checkpoint_get_gradient, name));
  }
  void set_parameter(const std::string& name, const TensorView& data) {
    const fatwood_tensor raw = data.raw();
    detail::check(fatwood_checkpoint_set_parameter(get(), name.c_str(), &raw));
  }

  bool has_property(const std::string& name) {
    return read<int>(fatwood_checkpoint_has_property, name);
  }
  int64_t get_int(const std::string& name) {
    return read<int64_t>(fatwood_checkpoint_get_int, name);
  }
  double get_float(const std::string& name) {
    return read<double>(fatwood_checkpoint_get_float, name);
  }
  std::string get_string(const std::string& name) {
    return read<const char*>(fatwood_checkpoint_get_string, name);
  }
  void set_int(const std::string& name, int64_t value) {
    detail::check(fatwood_checkpoint_set_int(get(), name.c_str(), value));
  }
  void set_float(const std::string& name, double value) {
    detail::check(fatwood_checkpoint_set_float(get(), name.c_str(), value));
  }
  void set_string(const std::string& name, const std::string& value) {
    detail::check(fatwood_checkpoint_set_string(get(), name.c_str(), value.c_str()));
  }

  fatwood_checkpoint* get() const { return handle_.get(); }

 private:
  template <typename T, typename Function>
  T read(Function function, const std::string& name) {
    return detail::get<T>(function, get(), name.c_str());
  }

  detail::Handle<fatwood_checkpoint, fatwood_checkpoint_free> handle_;
};

class Module {
 public:
  Module(const std::string& train_path, CheckpointState& state, const std::string& eval_path = "",
         const std::string& device = "cpu")
      : handle_(detail::get<fatwood_module*>(fatwood_module_create, train_path.c_str(), state.get(),
                                             eval_path.c_str(), device.c_str())) {}

  std::vector<std::string> input_names(bool training = true) {
    return detail::get_names(fatwood_module_input_names, get(), training);
  }
  std::vector<std::string> output_names(bool training = true) {
    return detail::get_names(fatwood_module_output_names, get(), training);
  }

  std::vector<Tensor> train_step(const std::vector<TensorView>& inputs) {
    return step(fatwood_module_train_step, inputs);
  }
  std::vector<Tensor> eval_step(const std::vector<TensorView>& inputs) {
    return step(fatwood_module_eval_step, inputs);
  }

  void backward(const std::vector<TensorView>& gradients) {
    detail::check(fatwood_module_backward(get(), detail::raw(gradients).data(), gradients.size()));
  }
  Tensor input_gradient(const std::string& name) {
    return Tensor(detail::get<fatwood_tensor>(fatwood_module_input_gradient, get(), name.c_str()));
  }
  void lazy_reset_grad() { detail::check(fatwood_module_lazy_reset_grad(get())); }

  Tensor parameters(bool trainable_only) {
    return Tensor(
        detail::get<fatwood_tensor>(fatwood_module_get_parameters, get(), trainable_only));
  }
  void set_parameters(bool trainable_only, const TensorView& buffer) {
    const fatwood_tensor raw = buffer.raw();
    detail::check(fatwood_module_set_parameters(get(), trainable_only, &raw));
  }

  void export_for_inference(const std::string& path, const std::vector<std::string>& outputs = {}) {
    std::vector<const char*> names;
    for (const std::string& name : outputs) {
      names.push_back(name.c_str());
    }
    detail::check(fatwood_module_export(get(), path.c_str(), names.data(), names.size()));
  }

  fatwood_module* get() const { return handle_.get(); }

 private:
  template <typename Function>
  std::vector<Tensor> step(Function function, const std::vector<TensorView>& inputs) {
    const fatwood_tensor* outputs = nullptr;
    const size_t count =
        detail::get<size_t>(function, get(), detail::raw(inputs).data(), inputs.size(), &outputs);
    return std::vector<Tensor>(outputs, outputs + count);
  }

  detail::Handle<fatwood_module, fatwood_module_free> handle_;
};

class Optimizer {
 public:
  Optimizer(const std::string& path, Module& module)
      : handle_(detail::get<fatwood_optimizer*>(fatwood_optimizer_create, path.c_str(),
                                                module.get())) {}

  void step() { detail::check(fatwood_optimizer_step(get())); }

  double learning_rate() { return detail::get<double>(fatwood_optimizer_get_learning_rate, get()); }
  void set_learning_rate(double rate) {
    detail::check(fatwood_optimizer_set_learning_rate(get(), rate));
  }

  fatwood_optimizer* get() const { return handle_.get(); }

 private:
  detail::Handle<fatwood_optimizer, fatwood_optimizer_free> handle_;
};

class LRScheduler {
 public:
  void step() { detail::check(fatwood_scheduler_step(handle_.get())); }

 protected:
  template <typename Create, typename... Settings>
  LRScheduler(Create create, Optimizer& optimizer, Settings... settings)
      : handle_(detail::get<fatwood_scheduler*>(create, optimizer.get(), settings...)) {}

 private:
  detail::Handle<fatwood_scheduler, fatwood_scheduler_free> handle_;
};

struct LinearLRScheduler : LRScheduler {
  LinearLRScheduler(Optimizer& optimizer, int64_t warmup_steps, int64_t total_steps, double rate)
      : LRScheduler(fatwood_scheduler_create_linear, optimizer, warmup_steps, total_steps, rate) {}
};

struct CosineLRScheduler : LRScheduler {
  CosineLRScheduler(Optimizer& optimizer, int64_t warmup_steps, int64_t total_steps, double rate)
      : LRScheduler(fatwood_scheduler_create_cosine, optimizer, warmup_steps, total_steps, rate) {}
};

struct ConstantLRScheduler : LRScheduler {
  ConstantLRScheduler(Optimizer& optimizer, int64_t warmup_steps, double rate)
      : LRScheduler(fatwood_scheduler_create_constant, optimizer, warmup_steps, rate) {}
};

}  // namespace fatwood
