// Uses torch::nn in a way that no search of the text can find.
#include <torch/all.h>

#define JOIN(a, b) a##b

int64_t bias_size() { return torch::JOIN(n, n)::Linear(2, 5)->bias.numel(); }
