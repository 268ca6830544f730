// Trains an adapter on the tokens that prepare.py wrote, with no Python or torch in the process.
// docs/language-models.md has the commands. A run that is killed goes on from its last checkpoint.
#include <fatwood/training.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WINDOW = 64, STEPS_A_SAVE = 5 };

static void check(fatwood_status status) {
  if (status != FATWOOD_OK) {
    fprintf(stderr, "%s\n", fatwood_last_error());
    exit(1);
  }
}

// A step's place in the text follows from its number, so a resumed run reads the same windows.
static void read_window(int64_t step, int64_t* window) {
  FILE* file = fopen("tokens", "rb");
  const long count = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) / (long)sizeof *window : 0;
  const long first = count < WINDOW ? 0 : (long)(step * 7919 % (count - WINDOW + 1));
  if (!file || fseek(file, first * (long)sizeof *window, SEEK_SET) != 0 ||
      fread(window, sizeof *window, WINDOW, file) != WINDOW) {
    fputs("Cannot read the file `tokens`. Run this in the folder that prepare.py wrote.\n", stderr);
    exit(1);
  }
  fclose(file);
}

int main(int argc, char** argv) {
  const int64_t steps = argc > 1 ? atoi(argv[1]) : 60;
  const int resumes = access("adapter", F_OK) == 0;

  fatwood_checkpoint* state;
  fatwood_module* module;
  fatwood_optimizer* optimizer;
  fatwood_scheduler* scheduler;
  check(fatwood_checkpoint_load(resumes ? "adapter" : "checkpoint", &state));
  check(fatwood_module_create("training_model.fw", state, NULL, "cpu", &module));
  check(fatwood_optimizer_create("optimizer_model.fw", module, &optimizer));
  check(fatwood_scheduler_create_cosine(optimizer, steps / 10, steps, 0.002, &scheduler));

  int64_t step = 0;
  if (resumes) {
    check(fatwood_checkpoint_get_int(state, "step", &step));
  }
  while (step < steps) {
    int64_t window[WINDOW];
    read_window(step, window);
    const int64_t shape[] = {1, WINDOW};
    const fatwood_tensor tokens = {
        .data = window, .type = FATWOOD_INT64, .rank = 2, .shape = shape};
    const fatwood_tensor inputs[] = {tokens, tokens};  // The model shifts its labels by itself.
    const fatwood_tensor* outputs;
    check(fatwood_module_train_step(module, inputs, 2, &outputs, NULL));
    const float loss = *(const float*)outputs[0].data;
    check(fatwood_optimizer_step(optimizer));
    check(fatwood_scheduler_step(scheduler));
    check(fatwood_module_lazy_reset_grad(module));
    if (++step % STEPS_A_SAVE == 0 || step == steps) {
      check(fatwood_checkpoint_set_int(state, "step", step));
      check(fatwood_checkpoint_save(state, "adapter", 1));
      printf("Step %d: loss %.4f\n", (int)step, loss);
      fflush(stdout);
    }
  }

  fatwood_scheduler_free(scheduler);
  fatwood_optimizer_free(optimizer);
  fatwood_module_free(module);
  fatwood_checkpoint_free(state);
  return 0;
}
