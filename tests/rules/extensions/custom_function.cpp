#include <torch/extension.h>

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Cube : torch::autograd::Function<Cube> {
  static constexpr bool is_traceable = true;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, double scale) {
    TORCH_CHECK(scale != 0, "the scale is ", scale);
    context->save_for_backward({input});
    context->saved_data["scale"] = scale;
    return scale * at::pow(input, 3);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const auto input = context->get_saved_variables()[0];
    return {3 * context->saved_data["scale"].toDouble() * input * input * gradients[0], {}};
  }
};

at::Tensor cube(const at::Tensor& input, double scale) { return Cube::apply(input, scale); }

}  // namespace

TORCH_LIBRARY(custom_function, m) { m.def("cube", &cube); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("cube", &cube); }
