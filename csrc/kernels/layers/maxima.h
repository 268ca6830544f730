// The loops of max pooling. As in torch, the first of equal elements wins, and the last NaN wins
// over all. Tensors are dense and not empty, and a plane has fewer than INT32_MAX elements.
// `indices` may be null. It gets -1 for a window that misses the input.
#pragma once

#include "csrc/kernels/layers/windows.h"

namespace fatwood::kernels {

void find_maxima(const Pooling& pooling, int64_t planes, const float* x, float* out,
                 int64_t* indices);
void find_maxima(const Pooling& pooling, int64_t planes, const double* x, double* out,
                 int64_t* indices);
void find_maxima_channels_last(const Pooling& pooling, const float* x, float* out,
                               int64_t* indices);

}  // namespace fatwood::kernels
