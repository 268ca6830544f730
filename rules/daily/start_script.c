// Stands in front of a script, since a debugger starts only machine code. The script has this
// program's name, and then ".script".

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
  char* runfiles = NULL;
  if (argc < 1 || asprintf(&runfiles, "%s.runfiles", argv[0]) < 0 ||
      asprintf(&argv[0], "%s.script", argv[0]) < 0) {
    return 1;
  }
  if (access(runfiles, F_OK) == 0) {
    setenv("RUNFILES_DIR", runfiles, 1);
  }
  execv(argv[0], argv);
  perror(argv[0]);
  return 1;
}
