// How the C API reports failure. No exception passes through any of its functions.

#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Later versions only add functions, and fields at the end of structs that begin with their size.
#define FATWOOD_API_VERSION 4

// The version of the library that is loaded.
uint32_t fatwood_api_version(void);

typedef enum fatwood_status {
  FATWOOD_OK = 0,
  FATWOOD_INVALID_ARGUMENT = 1,
  FATWOOD_NOT_BUILT = 2,      // This build leaves that part out.
  FATWOOD_CANNOT_ACCESS = 3,  // The system refused to read or write a file.
  FATWOOD_BAD_FILE = 4,       // A file is damaged, too new, or of another kind.
  FATWOOD_OUT_OF_MEMORY = 5,
  FATWOOD_FAILED = 6,
  // Of batchers.
  FATWOOD_QUEUE_FULL = 7,
  FATWOOD_CLOSED = 8,
  FATWOOD_DEADLINE_PASSED = 9,
  FATWOOD_CANCELLED = 10,
} fatwood_status;

// How many threads share a kernel's work. At first it is OMP_NUM_THREADS, or the number of cores.
// In libfatwood.so it is torch's setting.
fatwood_status fatwood_set_threads(int32_t count);

// Why the calling thread's last failed call failed. It is valid until the next one does.
const char* fatwood_last_error(void);

#ifdef __cplusplus
}
#endif
