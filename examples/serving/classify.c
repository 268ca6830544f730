// Classifies the quickstart's digits from C: classify digits.fw < PIXELS
//
// It reads rows of 64 numbers, and prints each row's scores.
#include <fatwood/serving.h>
#include <stdio.h>
#include <stdlib.h>

static void check(fatwood_status status) {
  if (status != FATWOOD_OK) {
    fprintf(stderr, "%s\n", fatwood_last_error());
    exit(1);
  }
}

static int read_row(float* pixels, int count) {
  for (int i = 0; i < count; ++i) {
    if (scanf("%f", &pixels[i]) != 1) {
      return 0;
    }
  }
  return 1;
}

int main(int argc, char** argv) {
  fatwood_program* program;
  check(fatwood_program_load(argc > 1 ? argv[1] : "digits.fw", "cpu", &program));

  float pixels[64];
  const int64_t shape[] = {1, 64};
  const fatwood_tensor input = {pixels, FATWOOD_FLOAT32, 2, shape, NULL, 0};
  while (read_row(pixels, 64)) {
    fatwood_outputs* outputs;
    const fatwood_tensor* scores;
    size_t count;
    check(fatwood_program_run(program, NULL, &input, 1, &outputs));
    check(fatwood_outputs_tensors(outputs, &scores, &count));
    for (int64_t i = 0; i < scores->shape[1]; ++i) {
      printf("%.9g ", ((const float*)scores->data)[i]);
    }
    printf("\n");
    fatwood_outputs_free(outputs);
  }
  fatwood_program_free(program);
  return 0;
}
