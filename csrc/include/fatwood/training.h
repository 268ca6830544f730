// Training, for C. docs/training.md is the guide.
//
// A handle keeps alive what it was made from, so handles may be freed in any order, and freeing
// null does nothing. One thread at a time may use a handle. What a function lends (tensors, names,
// strings) is in host memory, and valid until the next call on that handle. Lent tensors are
// row-major. A function writes its results only if it succeeds.

#pragma once

#include <stddef.h>

#include "fatwood/status.h"
#include "fatwood/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fatwood_checkpoint fatwood_checkpoint;
typedef struct fatwood_module fatwood_module;
typedef struct fatwood_optimizer fatwood_optimizer;
typedef struct fatwood_scheduler fatwood_scheduler;

// Checkpoints.

fatwood_status fatwood_checkpoint_load(const char* path, fatwood_checkpoint** checkpoint);
void fatwood_checkpoint_free(fatwood_checkpoint* checkpoint);

// To resume exactly, include the optimizer's state. A failure leaves what was at `path`.
fatwood_status fatwood_checkpoint_save(fatwood_checkpoint* checkpoint, const char* path,
                                       int include_optimizer_state);

// Dropout and the like follow from the seed, and from the number of steps taken.
fatwood_status fatwood_checkpoint_set_seed(fatwood_checkpoint* checkpoint, int64_t seed);

fatwood_status fatwood_checkpoint_parameter_names(fatwood_checkpoint* checkpoint,
                                                  const char* const** names, size_t* count);

// These lend copies. They take the names of buffers too.
fatwood_status fatwood_checkpoint_get_parameter(fatwood_checkpoint* checkpoint, const char* name,
                                                fatwood_tensor* data);
fatwood_status fatwood_checkpoint_get_gradient(fatwood_checkpoint* checkpoint, const char* name,
                                               fatwood_tensor* gradient);
fatwood_status fatwood_checkpoint_set_parameter(fatwood_checkpoint* checkpoint, const char* name,
                                                const fatwood_tensor* data);

// Properties are the caller's own values, such as the epoch. Names and strings are UTF-8.
fatwood_status fatwood_checkpoint_has_property(fatwood_checkpoint* checkpoint, const char* name,
                                               int* found);
fatwood_status fatwood_checkpoint_get_int(fatwood_checkpoint* checkpoint, const char* name,
                                          int64_t* value);
fatwood_status fatwood_checkpoint_get_float(fatwood_checkpoint* checkpoint, const char* name,
                                            double* value);
fatwood_status fatwood_checkpoint_get_string(fatwood_checkpoint* checkpoint, const char* name,
                                             const char** value);
fatwood_status fatwood_checkpoint_set_int(fatwood_checkpoint* checkpoint, const char* name,
                                          int64_t value);
fatwood_status fatwood_checkpoint_set_float(fatwood_checkpoint* checkpoint, const char* name,
                                            double value);
fatwood_status fatwood_checkpoint_set_string(fatwood_checkpoint* checkpoint, const char* name,
                                             const char* value);

// Modules.

// `eval_path` may be null. `device` is "cpu", "cuda" or "cuda:N", and null means "cpu".
fatwood_status fatwood_module_create(const char* train_path, fatwood_checkpoint* checkpoint,
                                     const char* eval_path, const char* device,
                                     fatwood_module** module);
void fatwood_module_free(fatwood_module* module);

// Those of the training step, or with `training` 0 of the eval step.
fatwood_status fatwood_module_input_names(fatwood_module* module, int training,
                                          const char* const** names, size_t* count);
fatwood_status fatwood_module_output_names(fatwood_module* module, int training,
                                           const char* const** names, size_t* count);

// The first output is the loss. `outputs` and `output_count` may be null. Inputs are not kept.
fatwood_status fatwood_module_train_step(fatwood_module* module, const fatwood_tensor* inputs,
                                         size_t input_count, const fatwood_tensor** outputs,
                                         size_t* output_count);
fatwood_status fatwood_module_eval_step(fatwood_module* module, const fatwood_tensor* inputs,
                                        size_t input_count, const fatwood_tensor** outputs,
                                        size_t* output_count);

// For artifacts with an external loss: one gradient for each output that has one.
fatwood_status fatwood_module_backward(fatwood_module* module, const fatwood_tensor* gradients,
                                       size_t count);

// For an input that the artifacts list in `requires_grad`.
fatwood_status fatwood_module_input_gradient(fatwood_module* module, const char* name,
                                             fatwood_tensor* gradient);

// Gradients add up over training steps. After this, the next step replaces them.
fatwood_status fatwood_module_lazy_reset_grad(fatwood_module* module);

// The parameters, one after another in one dimension.
fatwood_status fatwood_module_get_parameters(fatwood_module* module, int trainable_only,
                                             fatwood_tensor* buffer);
fatwood_status fatwood_module_set_parameters(fatwood_module* module, int trainable_only,
                                             const fatwood_tensor* buffer);

// Writes a program with the present weights. With no names, it has all the outputs but the loss.
fatwood_status fatwood_module_export(fatwood_module* module, const char* path,
                                     const char* const* output_names, size_t count);

// Optimizers and schedules.

fatwood_status fatwood_optimizer_create(const char* path, fatwood_module* module,
                                        fatwood_optimizer** optimizer);
void fatwood_optimizer_free(fatwood_optimizer* optimizer);
fatwood_status fatwood_optimizer_step(fatwood_optimizer* optimizer);
fatwood_status fatwood_optimizer_get_learning_rate(fatwood_optimizer* optimizer, double* rate);
fatwood_status fatwood_optimizer_set_learning_rate(fatwood_optimizer* optimizer, double rate);

fatwood_status fatwood_scheduler_create_linear(fatwood_optimizer* optimizer, int64_t warmup_steps,
                                               int64_t total_steps, double initial_rate,
                                               fatwood_scheduler** scheduler);
fatwood_status fatwood_scheduler_create_cosine(fatwood_optimizer* optimizer, int64_t warmup_steps,
                                               int64_t total_steps, double peak_rate,
                                               fatwood_scheduler** scheduler);
fatwood_status fatwood_scheduler_create_constant(fatwood_optimizer* optimizer, int64_t warmup_steps,
                                                 double rate, fatwood_scheduler** scheduler);
void fatwood_scheduler_free(fatwood_scheduler* scheduler);
fatwood_status fatwood_scheduler_step(fatwood_scheduler* scheduler);

#ifdef __cplusplus
}
#endif
