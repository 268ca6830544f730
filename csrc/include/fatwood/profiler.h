// The profiler, for C. docs/profiler.md is the guide.

#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fatwood/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fatwood_span {
  uint64_t opaque[10];
} fatwood_span;

// With no profile running, these do nothing. Names are copied.
void fatwood_span_begin(fatwood_span* span, const char* name);
void fatwood_span_begin_sized(fatwood_span* span, const char* name, size_t size);
void fatwood_mark(const char* name);
void fatwood_mark_sized(const char* name, size_t size);

// Fails only if the span cannot be timed on the device. The summary then says so too.
fatwood_status fatwood_span_end(fatwood_span* span);

typedef enum fatwood_profile_mode {
  FATWOOD_PROFILE_CPU = 0,
  FATWOOD_PROFILE_CUDA = 1,
  FATWOOD_PROFILE_NVTX = 2,
} fatwood_profile_mode;

// Zero is the default of every field but the first.
typedef struct fatwood_profile_options {
  size_t size;            // sizeof(fatwood_profile_options)
  size_t capacity;        // Events for each thread.
  const char* dump_path;  // May hold {pid} and {rank}.
  int32_t dump_signal;    // Writes a trace to dump_path whenever it arrives.
  int32_t mode;           // A fatwood_profile_mode.
  int32_t spans_only;     // Leaves out torch's ops.
  int32_t record_shapes;
} fatwood_profile_options;

typedef struct fatwood_profile fatwood_profile;

// `options` may be null.
fatwood_status fatwood_profile_start(const fatwood_profile_options* options,
                                     fatwood_profile** profile);
fatwood_status fatwood_profile_stop(fatwood_profile* profile);

// These four also work while the profile runs. The text lasts until the profile's next summary.
fatwood_status fatwood_profile_summary(fatwood_profile* profile, const char** text);
// Its rows are groups of programs' nodes. The keys are some of "op", "shapes", "module", "source".
fatwood_status fatwood_profile_summary_by(fatwood_profile* profile, const char* const* keys,
                                          size_t count, const char** text);
fatwood_status fatwood_profile_export(const fatwood_profile* profile, const char* path);
// Writes to dump_path if there is one, and reports the outcome on the standard error.
void fatwood_profile_dump(const fatwood_profile* profile);

// Stops it too. Null is allowed.
void fatwood_profile_free(fatwood_profile* profile);

#ifdef __cplusplus
}
#endif
