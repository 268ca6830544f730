#include <ATen/core/dispatch/Dispatcher.h>

int main() { return c10::Dispatcher::singleton().findOp({"fatwood::adamw_step_", ""}) ? 0 : 1; }
