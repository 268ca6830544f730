// Operator registration.
#include <torch/library.h>
