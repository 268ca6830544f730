// at::Tensor, which nearly every torch header includes.
#include <ATen/core/Tensor.h>
