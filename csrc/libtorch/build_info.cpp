#include "fatwood/build_info.h"

#include "csrc/comm/nccl.h"
#include "csrc/device/backend.h"

int fatwood_has_cuda() { return fatwood::device::backend().has_cuda(); }

int fatwood_has_nccl() { return fatwood::comm::has_nccl(); }
