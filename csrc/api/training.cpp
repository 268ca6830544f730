#include "fatwood/training.h"

#include "csrc/api/status.h"
#include "csrc/api/tensors.h"
#include "csrc/base/copy.h"
#include "csrc/executor/device.h"
#include "csrc/files/text.h"
#include "csrc/training/scheduler.h"
#include "csrc/training/state_file.h"

using namespace fatwood;
using api::guarded;
using api::required;
using storage::shown;

struct fatwood_checkpoint {
  std::shared_ptr<training::Checkpoint> shared;
  api::Loans loans;
};

struct fatwood_module {
  training::Module module;
  api::Loans loans;
};

struct fatwood_optimizer {
  std::shared_ptr<training::Optimizer> shared;
};

struct fatwood_scheduler {
  training::Scheduler scheduler;
};

namespace {

training::Checkpoint::Locked lock(fatwood_checkpoint* checkpoint) {
  return required(checkpoint, "checkpoint")->shared->lock();
}

training::Module& open(fatwood_module* module) { return required(module, "module")->module; }

training::Optimizer& open(fatwood_optimizer* optimizer) {
  return *required(optimizer, "optimizer")->shared;
}

std::string utf8(const char* text, const char* argument) {
  const std::string given = required(text, argument);
  FATWOOD_CHECK_VALUE(files::valid_utf8(given) == given, shown(given), " is not UTF-8.");
  return given;
}

template <typename T>
T property(fatwood_checkpoint* checkpoint, const char* name, const char* type) {
  const auto state = lock(checkpoint);
  const auto found = state->properties.find(required(name, "name"));
  FATWOOD_CHECK_VALUE(found != state->properties.end(), "The checkpoint has no property ",
                      shown(name), ".");
  FATWOOD_CHECK_TYPE(std::holds_alternative<T>(found->second), "The property ", shown(name),
                     " is not ", type, ".");
  return std::get<T>(found->second);
}

void lend_one(api::Loans& loans, const Tensor& tensor, fatwood_tensor* out) {
  *required(out, "tensor") = *loans.lend(TensorList{tensor});
}

void lend_names(api::Loans& loans, std::vector<std::string> all, const char* const** names,
                size_t* count) {
  required(names, "names");
  *required(count, "count") = all.size();
  *names = loans.lend(std::move(all));
}

fatwood_status step(TensorList (training::Module::*function)(TensorList), fatwood_module* module,
                    const fatwood_tensor* inputs, size_t input_count,
                    const fatwood_tensor** outputs, size_t* output_count) {
  return guarded([&] {
    const Device device = open(module).device();
    TensorList results = (open(module).*function)(api::borrow(inputs, input_count, device));
    api::wait_for_gpu(inputs, input_count, device);
    const size_t count = results.size();
    if (outputs) {
      *outputs = module->loans.lend(std::move(results));
    }
    if (output_count) {
      *output_count = count;
    }
  });
}

using Shape = training::Scheduler::Shape;

fatwood_status schedule(fatwood_optimizer* optimizer, Shape shape, int64_t warmup_steps,
                        int64_t total_steps, double rate, fatwood_scheduler** scheduler) {
  return guarded([&] {
    required(scheduler, "scheduler");
    *scheduler = new fatwood_scheduler{
        {required(optimizer, "optimizer")->shared, shape, warmup_steps, total_steps, rate}};
  });
}

}  // namespace

fatwood_status fatwood_checkpoint_load(const char* path, fatwood_checkpoint** checkpoint) {
  return guarded([&] {
    required(checkpoint, "checkpoint");
    *checkpoint = new fatwood_checkpoint{
        std::make_shared<training::Checkpoint>(training::load_state(required(path, "path"))), {}};
  });
}

void fatwood_checkpoint_free(fatwood_checkpoint* checkpoint) { delete checkpoint; }

fatwood_status fatwood_checkpoint_save(fatwood_checkpoint* checkpoint, const char* path,
                                       int include_optimizer_state) {
  return guarded([&] {
    training::save_state(*lock(checkpoint), required(path, "path"), include_optimizer_state);
  });
}

fatwood_status fatwood_checkpoint_set_seed(fatwood_checkpoint* checkpoint, int64_t seed) {
  return guarded([&] { lock(checkpoint)->seed = seed; });
}

fatwood_status fatwood_checkpoint_parameter_names(fatwood_checkpoint* checkpoint,
                                                  const char* const** names, size_t* count) {
  return guarded([&] {
    const auto state = lock(checkpoint);
    std::vector<std::string> all;
    for (const training::Weight& weight : state->weights()) {
      if (weight.is_parameter()) {
        all.push_back(weight.name);
      }
    }
    lend_names(checkpoint->loans, std::move(all), names, count);
  });
}

fatwood_status fatwood_checkpoint_get_parameter(fatwood_checkpoint* checkpoint, const char* name,
                                                fatwood_tensor* data) {
  return guarded([&] {
    const auto state = lock(checkpoint);
    lend_one(checkpoint->loans, clone(state->at(required(name, "name")).data), data);
  });
}

fatwood_status fatwood_checkpoint_get_gradient(fatwood_checkpoint* checkpoint, const char* name,
                                               fatwood_tensor* gradient) {
  return guarded([&] {
    const auto state = lock(checkpoint);
    const Tensor& held = state->at(required(name, "name")).gradient;
    FATWOOD_CHECK_VALUE(held.defined(), shown(name),
                        " has no gradient. It is frozen or unused, or ",
                        "no training step has run.");
    lend_one(checkpoint->loans, clone(held), gradient);
  });
}

fatwood_status fatwood_checkpoint_set_parameter(fatwood_checkpoint* checkpoint, const char* name,
                                                const fatwood_tensor* data) {
  return guarded(
      [&] { lock(checkpoint)->assign(required(name, "name"), api::borrow(data, kCpu)); });
}

fatwood_status fatwood_checkpoint_has_property(fatwood_checkpoint* checkpoint, const char* name,
                                               int* found) {
  return guarded([&] {
    *required(found, "found") = lock(checkpoint)->properties.contains(required(name, "name"));
  });
}

fatwood_status fatwood_checkpoint_get_int(fatwood_checkpoint* checkpoint, const char* name,
                                          int64_t* value) {
  return guarded(
      [&] { *required(value, "value") = property<int64_t>(checkpoint, name, "an integer"); });
}

fatwood_status fatwood_checkpoint_get_float(fatwood_checkpoint* checkpoint, const char* name,
                                            double* value) {
  return guarded(
      [&] { *required(value, "value") = property<double>(checkpoint, name, "a float"); });
}

fatwood_status fatwood_checkpoint_get_string(fatwood_checkpoint* checkpoint, const char* name,
                                             const char** value) {
  return guarded([&] {
    const std::vector text{property<std::string>(checkpoint, name, "a string")};
    *required(value, "value") = *checkpoint->loans.lend(text);
  });
}

fatwood_status fatwood_checkpoint_set_int(fatwood_checkpoint* checkpoint, const char* name,
                                          int64_t value) {
  return guarded([&] { lock(checkpoint)->properties[utf8(name, "name")] = value; });
}

fatwood_status fatwood_checkpoint_set_float(fatwood_checkpoint* checkpoint, const char* name,
                                            double value) {
  return guarded([&] { lock(checkpoint)->properties[utf8(name, "name")] = value; });
}

fatwood_status fatwood_checkpoint_set_string(fatwood_checkpoint* checkpoint, const char* name,
                                             const char* value) {
  return guarded([&] { lock(checkpoint)->properties[utf8(name, "name")] = utf8(value, "value"); });
}

fatwood_status fatwood_module_create(const char* train_path, fatwood_checkpoint* checkpoint,
                                     const char* eval_path, const char* device,
                                     fatwood_module** module) {
  return guarded([&] {
    required(module, "module");
    *module = new fatwood_module{
        {required(train_path, "train_path"), required(checkpoint, "checkpoint")->shared,
         eval_path ? eval_path : "", executor::device_named(device ? device : "cpu")},
        {}};
  });
}

void fatwood_module_free(fatwood_module* module) { delete module; }

fatwood_status fatwood_module_input_names(fatwood_module* module, int training,
                                          const char* const** names, size_t* count) {
  return guarded([&] {
    const auto all = open(module).input_names(training);
    lend_names(module->loans, all, names, count);
  });
}

fatwood_status fatwood_module_output_names(fatwood_module* module, int training,
                                           const char* const** names, size_t* count) {
  return guarded([&] {
    const auto all = open(module).output_names(training);
    lend_names(module->loans, all, names, count);
  });
}

fatwood_status fatwood_module_train_step(fatwood_module* module, const fatwood_tensor* inputs,
                                         size_t input_count, const fatwood_tensor** outputs,
                                         size_t* output_count) {
  return step(&training::Module::train_step, module, inputs, input_count, outputs, output_count);
}

fatwood_status fatwood_module_eval_step(fatwood_module* module, const fatwood_tensor* inputs,
                                        size_t input_count, const fatwood_tensor** outputs,
                                        size_t* output_count) {
  return step(&training::Module::eval_step, module, inputs, input_count, outputs, output_count);
}

fatwood_status fatwood_module_backward(fatwood_module* module, const fatwood_tensor* gradients,
                                       size_t count) {
  return guarded([&] {
    const Device device = open(module).device();
    open(module).backward(api::borrow(gradients, count, device));
    api::wait_for_gpu(gradients, count, device);
  });
}

fatwood_status fatwood_module_input_gradient(fatwood_module* module, const char* name,
                                             fatwood_tensor* gradient) {
  return guarded([&] {
    const storage::Tensors all = open(module).input_gradients();
    FATWOOD_CHECK_VALUE(all.contains(required(name, "name")), "The input ", shown(name), " has no ",
                        "gradient. List it in `requires_grad`, and run a backward pass first.");
    lend_one(module->loans, all.at(name), gradient);
  });
}

fatwood_status fatwood_module_lazy_reset_grad(fatwood_module* module) {
  return guarded([&] { open(module).lazy_reset_grad(); });
}

fatwood_status fatwood_module_get_parameters(fatwood_module* module, int trainable_only,
                                             fatwood_tensor* buffer) {
  return guarded([&] {
    const Tensor flat = open(module).flat_parameters(trainable_only);
    lend_one(module->loans, flat, buffer);
  });
}

fatwood_status fatwood_module_set_parameters(fatwood_module* module, int trainable_only,
                                             const fatwood_tensor* buffer) {
  return guarded([&] {
    const Device device = open(module).device();
    open(module).assign_flat_parameters(api::borrow(buffer, device), trainable_only);
    api::wait_for_gpu(buffer, 1, device);
  });
}

fatwood_status fatwood_module_export(fatwood_module* module, const char* path,
                                     const char* const* output_names, size_t count) {
  return guarded([&] {
    std::vector<std::string> names;
    for (size_t i = 0; i < count; ++i) {
      names.emplace_back(required(required(output_names, "output_names")[i], "output_names[i]"));
    }
    open(module).export_for_inference(required(path, "path"), names);
  });
}

fatwood_status fatwood_optimizer_create(const char* path, fatwood_module* module,
                                        fatwood_optimizer** optimizer) {
  return guarded([&] {
    required(optimizer, "optimizer");
    *optimizer = new fatwood_optimizer{
        std::make_shared<training::Optimizer>(required(path, "path"), open(module))};
  });
}

void fatwood_optimizer_free(fatwood_optimizer* optimizer) { delete optimizer; }

fatwood_status fatwood_optimizer_step(fatwood_optimizer* optimizer) {
  return guarded([&] { open(optimizer).step(); });
}

fatwood_status fatwood_optimizer_get_learning_rate(fatwood_optimizer* optimizer, double* rate) {
  return guarded([&] { *required(rate, "rate") = open(optimizer).learning_rate(); });
}

fatwood_status fatwood_optimizer_set_learning_rate(fatwood_optimizer* optimizer, double rate) {
  return guarded([&] { open(optimizer).set_learning_rate(rate); });
}

fatwood_status fatwood_scheduler_create_linear(fatwood_optimizer* optimizer, int64_t warmup_steps,
                                               int64_t total_steps, double initial_rate,
                                               fatwood_scheduler** scheduler) {
  return schedule(optimizer, Shape::kLinear, warmup_steps, total_steps, initial_rate, scheduler);
}

fatwood_status fatwood_scheduler_create_cosine(fatwood_optimizer* optimizer, int64_t warmup_steps,
                                               int64_t total_steps, double peak_rate,
                                               fatwood_scheduler** scheduler) {
  return schedule(optimizer, Shape::kCosine, warmup_steps, total_steps, peak_rate, scheduler);
}

fatwood_status fatwood_scheduler_create_constant(fatwood_optimizer* optimizer, int64_t warmup_steps,
                                                 double rate, fatwood_scheduler** scheduler) {
  return schedule(optimizer, Shape::kConstant, warmup_steps, INT64_MAX, rate, scheduler);
}

void fatwood_scheduler_free(fatwood_scheduler* scheduler) { delete scheduler; }

fatwood_status fatwood_scheduler_step(fatwood_scheduler* scheduler) {
  return guarded([&] { required(scheduler, "scheduler")->scheduler.step(); });
}
