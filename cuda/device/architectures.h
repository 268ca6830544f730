#pragma once

#include <vector>

namespace fatwood::device {

// As the CUDA compiler numbers them: 900 is 9.0.
std::vector<int> compiled_architectures();

}  // namespace fatwood::device
