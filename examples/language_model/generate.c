// Prints the likeliest tokens after a prompt, as numbers.
//
//   generate DECODER ADAPTER COUNT TOKEN...
//
// An ADAPTER of "-" stands for none.
#include <fatwood/serving.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(fatwood_status status) {
  if (status != FATWOOD_OK) {
    fprintf(stderr, "%s\n", fatwood_last_error());
    exit(1);
  }
}

// The session keeps the tokens that it has been given, so each call has only the new ones.
static int64_t next_token(fatwood_program* session, int64_t* tokens, int64_t count) {
  const int64_t shape[] = {1, count};
  const fatwood_tensor input = {.data = tokens, .type = FATWOOD_INT64, .rank = 2, .shape = shape};
  fatwood_outputs* outputs;
  const fatwood_tensor* logits;
  size_t output_count;
  check(fatwood_program_run(session, NULL, &input, 1, &outputs));
  check(fatwood_outputs_tensors(outputs, &logits, &output_count));
  const float* scores = (const float*)logits->data;
  int64_t best = 0;
  for (int64_t token = 1; token < logits->shape[1]; ++token) {
    best = scores[token] > scores[best] ? token : best;
  }
  fatwood_outputs_free(outputs);
  return best;
}

int main(int argc, char** argv) {
  int64_t count = argc - 4;
  int64_t* tokens = count > 0 ? malloc(count * sizeof *tokens) : NULL;
  if (!tokens) {
    fputs("Usage: generate DECODER ADAPTER COUNT TOKEN...\n", stderr);
    return 2;
  }
  for (int64_t i = 0; i < count; ++i) {
    tokens[i] = atoll(argv[4 + i]);
  }

  fatwood_program *program, *session;
  check(fatwood_program_load(argv[1], "cpu", &program));
  check(strcmp(argv[2], "-") ? fatwood_program_with_adapter(program, argv[2], &session)
                             : fatwood_program_session(program, &session));
  for (int left = atoi(argv[3]); left > 0; --left, count = 1) {
    tokens[0] = next_token(session, tokens, count);
    printf("%lld%c", (long long)tokens[0], left > 1 ? ' ' : '\n');
    fflush(stdout);
  }

  fatwood_program_free(session);
  fatwood_program_free(program);
  free(tokens);
  return 0;
}
