// A view of an array, as the C API takes and gives it. It owns nothing.

#pragma once

#include <stdint.h>

typedef enum fatwood_type {
  FATWOOD_FLOAT32 = 1,
  FATWOOD_FLOAT64 = 2,
  FATWOOD_FLOAT16 = 3,
  FATWOOD_BFLOAT16 = 4,
  FATWOOD_INT64 = 5,
  FATWOOD_INT32 = 6,
  FATWOOD_INT16 = 7,
  FATWOOD_INT8 = 8,
  FATWOOD_UINT8 = 9,
  FATWOOD_BOOL = 10,  // One byte, 0 or 1.
} fatwood_type;

typedef struct fatwood_tensor {
  void* data;
  int32_t type;  // A fatwood_type.
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides;  // In elements. Null means row-major, with no gaps.
  int32_t on_device;       // Not 0 if `data` is in the memory of the module's or the program's GPU.
} fatwood_tensor;

#ifdef __cplusplus
extern "C" {
#endif

// Names the cudaStream_t on which the calling thread writes its `on_device` tensors. The thread's
// later calls read them after what is queued there. With null, as at first, they wait until the
// whole device is idle. The stream must be that of the tensors' device, and live while it is named.
void fatwood_set_input_stream(void* stream);

#ifdef __cplusplus
}
#endif
