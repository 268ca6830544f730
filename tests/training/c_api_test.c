// The C API's refusals and lifetimes. examples/quickstart/train.c trains with it.
#include <fatwood/training.h>
#include <string.h>

#include "tests/expect.h"

#define FOLDER "tests/training/version_1/"

// The core needs portable programs, and takes a checkpoint of any version.
#ifndef PROGRAMS
#define PROGRAMS FOLDER
#endif

#define OK(call) EXPECT((call) == FATWOOD_OK)
#define FAILS(call, status, text) EXPECT((call) == (status) && strstr(fatwood_last_error(), text))
#define INVALID(call, text) FAILS(call, FATWOOD_INVALID_ARGUMENT, text)

static void check_properties(fatwood_checkpoint* state) {
  int found = 1;
  int64_t epoch = 0;
  double score = 0;
  const char* note = NULL;
  OK(fatwood_checkpoint_has_property(state, "absent", &found));
  OK(fatwood_checkpoint_get_int(state, "epoch", &epoch));
  OK(fatwood_checkpoint_get_float(state, "score", &score));
  OK(fatwood_checkpoint_get_string(state, "note", &note));
  EXPECT(!found && epoch == 1 && score == 0.5 && !strcmp(note, "é"));
  INVALID(fatwood_checkpoint_get_int(state, "note", &epoch), "`note` is not an integer");
  INVALID(fatwood_checkpoint_get_int(state, "absent", &epoch), "no property `absent`");
  INVALID(fatwood_checkpoint_set_string(state, "note", "\xff"), "not UTF-8");
  INVALID(fatwood_checkpoint_set_int(NULL, "epoch", 2), "`checkpoint` is null");
}

static float eval_loss(fatwood_module* module, const fatwood_tensor* inputs) {
  const fatwood_tensor* outputs = NULL;
  size_t count = 0;
  OK(fatwood_module_eval_step(module, inputs, 2, &outputs, &count));
  EXPECT(count == 1 && outputs[0].rank == 0 && outputs[0].type == FATWOOD_FLOAT32);
  return *(const float*)outputs[0].data;
}

static void check_inputs(fatwood_module* module) {
  float rows[] = {1, 2, 3, 4, 5, 6}, columns[] = {1, 4, 2, 5, 3, 6};
  int64_t labels[] = {0, 1};
  const int64_t shape[] = {2, 3}, fortran[] = {1, 2}, negative[] = {-2, 3};
  const fatwood_tensor sound = {rows, FATWOOD_FLOAT32, 2, shape, NULL, 0};
  fatwood_tensor inputs[] = {sound, {labels, FATWOOD_INT64, 1, shape, NULL, 0}};
  const float loss = eval_loss(module, inputs);
  inputs[0].data = columns;
  EXPECT(eval_loss(module, inputs) != loss);
  inputs[0].strides = fortran;
  EXPECT(eval_loss(module, inputs) - loss < 1e-6 && loss - eval_loss(module, inputs) < 1e-6);

#define REFUSED(change, text) \
  inputs[0] = sound;          \
  change;                     \
  INVALID(fatwood_module_train_step(module, inputs, 2, NULL, NULL), text)
  REFUSED(inputs[0].type = 0, "type is 0");
  REFUSED(inputs[0].type = FATWOOD_INT32, "`input` must be float32[s0, 3], and is int32[2, 3]");
  REFUSED(inputs[0].rank = -1, "rank is -1");
  REFUSED(inputs[0].shape = negative, "none may be negative");
  REFUSED(inputs[0].shape = NULL, "`shape` is null");
  REFUSED(inputs[0].data = NULL, "`data` is null");
  REFUSED(inputs[0].on_device = 1, "host memory");
  inputs[0] = sound;
  INVALID(fatwood_module_train_step(module, inputs, 1, NULL, NULL), "takes 2 inputs");
  labels[0] = 7;
  FAILS(fatwood_module_train_step(module, inputs, 2, NULL, NULL), FATWOOD_FAILED, "out of bounds");
}

int main(void) {
  fatwood_checkpoint* state = NULL;
  FAILS(fatwood_checkpoint_load("absent", &state), FATWOOD_CANNOT_ACCESS, "absent");
  FAILS(fatwood_checkpoint_load(FOLDER "model.fw", &state), FATWOOD_BAD_FILE, "needed here");
  EXPECT(!state);
  OK(fatwood_checkpoint_load(FOLDER "checkpoint", &state));
  check_properties(state);

  fatwood_module* module = NULL;
  const char *train = PROGRAMS "training_model.fw", *eval = PROGRAMS "eval_model.fw";
  FAILS(fatwood_module_create(train, state, eval, "cuda", &module), FATWOOD_NOT_BUILT, "=cuda");
  OK(fatwood_module_create(train, state, eval, NULL, &module));
  fatwood_checkpoint_free(state);
  check_inputs(module);

  fatwood_optimizer* optimizer = NULL;
  fatwood_scheduler* scheduler = NULL;
  OK(fatwood_optimizer_create(PROGRAMS "optimizer_model.fw", module, &optimizer));
  fatwood_module_free(module);
  OK(fatwood_scheduler_create_linear(optimizer, 4, 8, 1.0, &scheduler));
  OK(fatwood_optimizer_step(optimizer));
  OK(fatwood_scheduler_step(scheduler));
  double rate = 0;
  OK(fatwood_optimizer_get_learning_rate(optimizer, &rate));
  EXPECT(rate == 0.5);
  fatwood_optimizer_free(optimizer);
  OK(fatwood_scheduler_step(scheduler));
  fatwood_scheduler_free(scheduler);
  fatwood_module_free(NULL);
  return 0;
}
