// Trains the quickstart's classifier from C, with no Python or torch in the process.
//
//   tools/bazel run //:quickstart -- --keep FOLDER
//   cc train.c $(pkg-config --cflags --libs fatwood_core) -o train
//   cd FOLDER && train 10 && train 20
//
// Each run goes on from the last one's checkpoint, up to the given epoch.
#include <fatwood/training.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PIXELS = 64, CLASSES = 10, MAX_ROWS = 2000, BATCH = 32, EPOCHS = 20 };

typedef struct {
  float pixels[MAX_ROWS][PIXELS];
  int64_t labels[MAX_ROWS];
  int64_t count;
} Digits;

static Digits training, held_out;

static void check(fatwood_status status) {
  if (status != FATWOOD_OK) {
    fprintf(stderr, "%s\n", fatwood_last_error());
    exit(1);
  }
}

static void read_digits(void) {
  FILE* file = fopen("digits.csv", "r");
  int value;
  for (int i = 0; file && i < MAX_ROWS * (PIXELS + 1) && fscanf(file, "%d,", &value) == 1; ++i) {
    Digits* set = i / (PIXELS + 1) % 5 ? &training : &held_out;
    if (i % (PIXELS + 1) < PIXELS) {
      set->pixels[set->count][i % (PIXELS + 1)] = value / 16.0f;
    } else {
      set->labels[set->count++] = value;
    }
  }
  if (!training.count) {
    fputs("There are no digits in digits.csv. Run this in the quickstart's folder.\n", stderr);
    exit(1);
  }
  fclose(file);
}

static void train_epoch(fatwood_module* module, fatwood_optimizer* optimizer,
                        fatwood_scheduler* scheduler) {
  for (int64_t first = 0; first < training.count; first += BATCH) {
    const int64_t left = training.count - first;
    const int64_t shape[] = {left < BATCH ? left : BATCH, PIXELS};
    const fatwood_tensor inputs[] = {
        {.data = training.pixels[first], .type = FATWOOD_FLOAT32, .rank = 2, .shape = shape},
        {.data = training.labels + first, .type = FATWOOD_INT64, .rank = 1, .shape = shape}};
    check(fatwood_module_train_step(module, inputs, 2, NULL, NULL));
    check(fatwood_optimizer_step(optimizer));
    check(fatwood_scheduler_step(scheduler));
    check(fatwood_module_lazy_reset_grad(module));
  }
}

static double accuracy(fatwood_module* module) {
  const int64_t shape[] = {held_out.count, PIXELS};
  const fatwood_tensor inputs[] = {
      {.data = held_out.pixels, .type = FATWOOD_FLOAT32, .rank = 2, .shape = shape},
      {.data = held_out.labels, .type = FATWOOD_INT64, .rank = 1, .shape = shape}};
  const fatwood_tensor* outputs;  // The loss, and the logits.
  check(fatwood_module_eval_step(module, inputs, 2, &outputs, NULL));

  int right = 0;
  for (int64_t row = 0; row < held_out.count; ++row) {
    const float* logits = (const float*)outputs[1].data + row * CLASSES;
    int best = 0;
    for (int digit = 1; digit < CLASSES; ++digit) {
      best = logits[digit] > logits[best] ? digit : best;
    }
    right += best == held_out.labels[row];
  }
  return 100.0 * right / held_out.count;
}

int main(int argc, char** argv) {
  const int until = argc > 1 ? atoi(argv[1]) : EPOCHS;
  read_digits();

  fatwood_checkpoint* state;
  fatwood_module* module;
  fatwood_optimizer* optimizer;
  fatwood_scheduler* scheduler;
  const int resumes = access("saved_from_c", F_OK) == 0;
  const int64_t steps = EPOCHS * ((training.count + BATCH - 1) / BATCH);
  check(fatwood_checkpoint_load(resumes ? "saved_from_c" : "checkpoint", &state));
  check(fatwood_module_create("training_model.fw", state, "eval_model.fw", "cpu", &module));
  check(fatwood_optimizer_create("optimizer_model.fw", module, &optimizer));
  check(fatwood_scheduler_create_linear(optimizer, 0, steps, 0.01, &scheduler));

  int64_t epoch = 0;
  if (resumes) {
    check(fatwood_checkpoint_get_int(state, "epoch", &epoch));
  }
  printf("%s at epoch %d\n", resumes ? "Resumed" : "Started", (int)epoch);
  while (epoch < until) {
    train_epoch(module, optimizer, scheduler);
    check(fatwood_checkpoint_set_int(state, "epoch", ++epoch));
    check(fatwood_checkpoint_save(state, "saved_from_c", 1));
  }
  printf("Epoch %d: %.1f%% of the held-out digits are right\n", (int)epoch, accuracy(module));
  check(fatwood_module_export(module, "digits_from_c.fw", NULL, 0));

  fatwood_scheduler_free(scheduler);
  fatwood_optimizer_free(optimizer);
  fatwood_module_free(module);
  fatwood_checkpoint_free(state);
  return 0;
}
