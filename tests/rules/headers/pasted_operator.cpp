#include <ATen/ATen.h>

// The file names this operator nowhere, so it is compiled again with all of them.
#define OPERATOR(start, end) at::start##end

at::Tensor pasted(const at::Tensor& input) { return OPERATOR(cum, prod)(input, 0); }
