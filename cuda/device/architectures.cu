#include "cuda/device/architectures.h"

namespace fatwood::device {

std::vector<int> compiled_architectures() { return {__CUDA_ARCH_LIST__}; }

}  // namespace fatwood::device
