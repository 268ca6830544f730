// In a folder of artifacts, `finetune FIRST END` takes the steps from FIRST up to END, saves a
// checkpoint, exports the model and serves it through a batcher. It prints each loss, and then the
// outputs for batch 0. The program batch_N.fw returns the inputs and the labels of step N.
#include <fatwood/serving.h>
#include <fatwood/training.h>
#include <stdio.h>
#include <stdlib.h>

static void check(fatwood_status status) {
  if (status != FATWOOD_OK) {
    fprintf(stderr, "%s\n", fatwood_last_error());
    exit(1);
  }
}

static const char* numbered(const char* pattern, int number) {
  static char name[64];
  snprintf(name, sizeof name, pattern, number);
  return name;
}

static fatwood_outputs* read_batch(int step, const fatwood_tensor** tensors, size_t* count) {
  fatwood_program* program;
  fatwood_outputs* batch;
  check(fatwood_program_load(numbered("batch_%d.fw", step), NULL, &program));
  check(fatwood_program_run(program, NULL, NULL, 0, &batch));
  check(fatwood_outputs_tensors(batch, tensors, count));
  fatwood_program_free(program);
  return batch;
}

static void train(int first, int end) {
  fatwood_checkpoint* state;
  fatwood_module* module;
  fatwood_optimizer* optimizer;
  check(fatwood_checkpoint_load(first ? numbered("saved_%d", first) : "checkpoint", &state));
  check(fatwood_module_create("training_model.fw", state, "eval_model.fw", NULL, &module));
  check(fatwood_optimizer_create("optimizer_model.fw", module, &optimizer));
  for (int step = first; step < end; ++step) {
    const fatwood_tensor *inputs, *outputs;
    size_t count;
    fatwood_outputs* batch = read_batch(step, &inputs, &count);
    check(fatwood_module_train_step(module, inputs, count, &outputs, NULL));
    printf("%.9g ", *(const float*)outputs[0].data);
    check(fatwood_optimizer_step(optimizer));
    check(fatwood_module_lazy_reset_grad(module));
    fatwood_outputs_free(batch);
  }
  check(fatwood_checkpoint_save(state, numbered("saved_%d", end), 1));
  check(fatwood_module_export(module, "model.fw", NULL, 0));
  fatwood_optimizer_free(optimizer);
  fatwood_module_free(module);
  fatwood_checkpoint_free(state);
}

static void serve(void) {
  const fatwood_tensor *inputs, *outputs;
  size_t count;
  fatwood_outputs *batch = read_batch(0, &inputs, &count), *answer;
  fatwood_program* program;
  fatwood_batcher* batcher;
  fatwood_request* request;
  check(fatwood_program_load("model.fw", NULL, &program));
  check(fatwood_batcher_create(program, NULL, &batcher));
  check(fatwood_batcher_submit(batcher, NULL, inputs, count - 1, -1, &request));
  check(fatwood_request_wait(request, &answer));
  check(fatwood_outputs_tensors(answer, &outputs, &count));
  for (int64_t i = 0; i < outputs->shape[0] * outputs->shape[1]; ++i) {
    printf("%.9g ", ((const float*)outputs->data)[i]);
  }
  fatwood_outputs_free(answer);
  fatwood_request_free(request);
  fatwood_batcher_free(batcher);
  fatwood_program_free(program);
  fatwood_outputs_free(batch);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("Usage: finetune FIRST END\n", stderr);
    return 2;
  }
  train(atoi(argv[1]), atoi(argv[2]));
  puts("");
  serve();
  return 0;
}
