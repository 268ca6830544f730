// What this build of Fatwood holds, for C and C++. It needs no torch header.

#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// Whether the CUDA library has been linked or loaded, and whether that has NCCL.
int fatwood_has_cuda(void);
int fatwood_has_nccl(void);

#ifdef __cplusplus
}
#endif
