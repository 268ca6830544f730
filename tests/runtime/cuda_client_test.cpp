#include "csrc/device/backend.h"

int main() { return fatwood::device::backend().has_cuda() ? 0 : 1; }
