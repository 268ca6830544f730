#include "fatwood/build_info.h"

#include "csrc/comm/communicator.h"
#include "csrc/device/backend.h"

int fatwood_has_cuda() { return fatwood::device::backend().has_cuda(); }

int fatwood_has_nccl() { return fatwood::comm::backend().has_nccl(); }
