// For libfatwood_core.so, to which nothing can add a GPU.
#include "fatwood/build_info.h"

int fatwood_has_cuda() { return 0; }

int fatwood_has_nccl() { return 0; }
