// A macro that torch's headers read, set before them.
#define STRIP_ERROR_MESSAGES
#include <ATen/core/Tensor.h>

void check_without_message() { TORCH_CHECK(false, "the secret"); }
