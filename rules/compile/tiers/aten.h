// Every ATen operator.
#include <ATen/ATen.h>
