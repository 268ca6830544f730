#include "csrc/comm/communicator.h"
#include "csrc/device/backend.h"
#include "fatwood/build_info.h"

int fatwood_has_cuda() { return fatwood::device::backend().has_cuda(); }

int fatwood_has_nccl() { return fatwood::comm::backend().has_nccl(); }
