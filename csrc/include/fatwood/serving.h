// Running programs, for C. docs/serving.md is the guide.
//
// Any number of threads may use a program or a batcher at once. Handles may be freed in any order,
// and freeing null does nothing. A function writes its results only if it succeeds.

#pragma once

#include <stddef.h>

#include "fatwood/status.h"
#include "fatwood/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// From dlpack.h, which only its users need to include.
struct DLManagedTensorVersioned;

typedef struct fatwood_program fatwood_program;
typedef struct fatwood_outputs fatwood_outputs;
typedef struct fatwood_batcher fatwood_batcher;
typedef struct fatwood_request fatwood_request;

// An input or an output of a program.
typedef struct fatwood_port {
  const char* name;
  int32_t type;  // A fatwood_type, or 0 if there is none for it.
  int32_t rank;
  const int64_t* shape;      // -1 where a size varies.
  const char* const* sizes;  // The same as text, such as "32", "batch" or "2 * batch".
} fatwood_port;

// Programs. `device` is "cpu", "cuda" or "cuda:N", and null means "cpu".

fatwood_status fatwood_program_load(const char* path, const char* device,
                                    fatwood_program** program);

// The buffer has the bytes of a program's file, and is not kept.
fatwood_status fatwood_program_load_buffer(const void* data, size_t size, const char* device,
                                           fatwood_program** program);
void fatwood_program_free(fatwood_program* program);

// A program may change its buffers as it runs. `session` is the same program with buffers of its
// own, as they were at the load. It shares all other weights, and is freed as any program is.
fatwood_status fatwood_program_session(const fatwood_program* program, fatwood_program** session);

// The same, with the buffers as they are now.
fatwood_status fatwood_program_copy(const fatwood_program* program, fatwood_program** session);

// A new session with the weights of an adapter: a checkpoint that was trained over the same base.
fatwood_status fatwood_program_with_adapter(const fatwood_program* program, const char* path,
                                            fatwood_program** adapted);

// The same session, with the same buffers, as it is called through another entry point. It is freed
// as any program is.
fatwood_status fatwood_program_entry(const fatwood_program* program, const char* name,
                                     fatwood_program** entry);

// Writes its buffers to a file, and reads them back. A failure leaves the file or them as they
// were.
fatwood_status fatwood_program_save_session(const fatwood_program* program, const char* path);
fatwood_status fatwood_program_load_session(const fatwood_program* program, const char* path);

// Gives its buffers the values that they had at the load.
fatwood_status fatwood_program_reset(const fatwood_program* program);

// The ports are valid until the program is freed.
fatwood_status fatwood_program_inputs(const fatwood_program* program, const fatwood_port** ports,
                                      size_t* count);
fatwood_status fatwood_program_outputs(const fatwood_program* program, const fatwood_port** ports,
                                       size_t* count);

// `names` has one for each input, in any order. If it is null, the inputs go by position. They are
// read in place. The outputs stay on the program's GPU if an input was there.
fatwood_status fatwood_program_run(const fatwood_program* program, const char* const* names,
                                   const fatwood_tensor* inputs, size_t count,
                                   fatwood_outputs** outputs);

// Outputs.

// Row-major views of the program's results, valid until `outputs` is freed.
fatwood_status fatwood_outputs_tensors(const fatwood_outputs* outputs,
                                       const fatwood_tensor** tensors, size_t* count);
fatwood_status fatwood_outputs_find(const fatwood_outputs* outputs, const char* name,
                                    size_t* index);
void fatwood_outputs_free(fatwood_outputs* outputs);

// DLPack. Neither function copies.

// The result shares the output's memory, and keeps it alive until its own deleter is called.
fatwood_status fatwood_outputs_to_dlpack(const fatwood_outputs* outputs, size_t index,
                                         struct DLManagedTensorVersioned** tensor);

// `dl_tensor` points to a DLTensor, which must outlive the view.
fatwood_status fatwood_tensor_from_dlpack(const void* dl_tensor, fatwood_tensor* view);

// Batchers.

typedef struct fatwood_pad_value {
  const char* input;
  double value;
} fatwood_pad_value;

typedef struct fatwood_batcher_options {
  size_t size;             // sizeof(fatwood_batcher_options)
  int64_t max_batch_size;  // In rows. 0 means 32.
  double max_delay_ms;     // How long a request may wait for others to join it.
  int64_t max_queue_size;  // In requests. 0 means 1024.
  int64_t workers;         // How many batches may run at once. With 0, the load decides.

  // With buckets, requests whose lengths are in one bucket are padded and joined. Creating the
  // batcher then runs the program, and fails unless that shows it to ignore padded places.
  const int64_t* length_buckets;  // The longest length of each, rising.
  size_t bucket_count;
  const char* mask;                     // An input's name. If it is null, the names tell.
  const fatwood_pad_value* pad_values;  // Other inputs are padded with 0.
  size_t pad_value_count;
} fatwood_batcher_options;

typedef struct fatwood_batcher_statistics {
  size_t size;  // The caller sets it to sizeof(fatwood_batcher_statistics).
  uint64_t queue_depth;
  uint64_t answered, failed, cancelled, expired;  // Each accepted request ends as one of these.
  uint64_t refused;                               // The queue was full.
  uint64_t batches, rows, largest_batch;
  double p50_ms, p90_ms, p99_ms;  // From submit to answer, of those that were answered.
} fatwood_batcher_statistics;

// The program needs a symbolic batch size. Null options mean all zeros.
fatwood_status fatwood_batcher_create(const fatwood_program* program,
                                      const fatwood_batcher_options* options,
                                      fatwood_batcher** batcher);

// Returns when every accepted request has its answer. Freeing a batcher closes it.
fatwood_status fatwood_batcher_close(fatwood_batcher* batcher);
void fatwood_batcher_free(fatwood_batcher* batcher);

// Copies the inputs, which go as for fatwood_program_run. `timeout_ms` is how long the request may
// wait for its batch to start, and below 0 there is no limit. It fails with FATWOOD_QUEUE_FULL or
// FATWOOD_CLOSED. An input of a wrong type or shape fails in fatwood_request_wait.
fatwood_status fatwood_batcher_submit(fatwood_batcher* batcher, const char* const* names,
                                      const fatwood_tensor* inputs, size_t count, double timeout_ms,
                                      fatwood_request** request);

// Batches that start afterwards use `program`, which must take and return the same as the last.
fatwood_status fatwood_batcher_swap(fatwood_batcher* batcher, const fatwood_program* program);

// Requests are joined only if the program's rows are proven independent. `reason` is empty if they
// are, and otherwise says why each runs alone. It is valid until this thread calls this again.
fatwood_status fatwood_batcher_why_not_joined(const fatwood_batcher* batcher, const char** reason);

fatwood_status fatwood_batcher_get_statistics(const fatwood_batcher* batcher,
                                              fatwood_batcher_statistics* statistics);

// Requests. One thread may cancel a request while another waits for it.

// Gives the outputs, or FATWOOD_DEADLINE_PASSED, FATWOOD_CANCELLED or the request's own failure.
fatwood_status fatwood_request_wait(const fatwood_request* request, fatwood_outputs** outputs);
fatwood_status fatwood_request_is_done(const fatwood_request* request, int* is_done);

// Calls `callback(context)` once, when the request has ended: at once if it has, and otherwise on
// the thread that ends it. That may be after fatwood_request_wait has returned or the request was
// freed, so keep `context` until then. The callback should be brief, and must not close the
// batcher. It may free the request, if nothing else does. A request takes only one.
fatwood_status fatwood_request_on_done(fatwood_request* request, void (*callback)(void* context),
                                       void* context);

// `cancelled` may be null. It becomes 0 if the request has started or ended.
fatwood_status fatwood_request_cancel(fatwood_request* request, int* cancelled);

// Cancels it, if it still waits.
void fatwood_request_free(fatwood_request* request);

#ifdef __cplusplus
}
#endif
