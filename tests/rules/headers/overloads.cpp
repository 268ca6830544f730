// Names nothing of Python's, but relies on the overloads that Python.h brings along.
#include <torch/extension.h>

static_assert(std::is_same_v<decltype(abs(-0.5F)), float>);
static_assert(std::is_same_v<decltype(sqrt(0.5F)), float>);
