// Linked around the quickstart's train.c, to note when its first step has ended.
#include <fatwood/training.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

fatwood_status __real_fatwood_optimizer_step(fatwood_optimizer* optimizer);

// The peak of a child that has just been forked would be its parent's.
static void print_memory(void) {
  char line[256];
  FILE* status = fopen("/proc/self/status", "r");
  while (status && fgets(line, sizeof line, status)) {
    fputs(line, stdout);
  }
}

fatwood_status __wrap_fatwood_optimizer_step(fatwood_optimizer* optimizer) {
  static int steps;
  const fatwood_status status = __real_fatwood_optimizer_step(optimizer);
  if (steps++ == 0) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("First step: %lld\n", now.tv_sec * 1000000000LL + now.tv_nsec);
    atexit(print_memory);
  }
  return status;
}
