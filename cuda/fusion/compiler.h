#pragma once

#include <string>

namespace fatwood::fusion {

// Compiles with NVRTC, which needs no GPU, for an architecture such as 90. The result is a cubin,
// or PTX for a GPU that is newer than NVRTC. It is kept under `kernels` in Fatwood's cache folder,
// which any number of processes may fill at once.
std::string compile(const std::string& source, int architecture);

}  // namespace fatwood::fusion
