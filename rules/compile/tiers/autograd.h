// What torch/script.h and torch/all.h have in common, without TorchScript.
#include <ATen/core/op_registration/op_registration.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/custom_class.h>
#include <torch/types.h>

// Uses custom functions and operator registration as extensions do, so that the templates which
// they share are instantiated here, and compiled with the glue. It never runs.
#ifndef __CUDA__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Weverything"
namespace fatwood_autograd_sample {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Several : torch::autograd::Function<Several> {
  static variable_list forward(AutogradContext* context, Tensor input, std::optional<Tensor> out,
                               int64_t number) {
    context->saved_data["number"] = number;
    context->saved_data["sizes"] = input.sizes();
    context->saved_data["scale"] = 1.0;
    context->saved_data["flag"] = true;
    context->save_for_backward({input});
    context->mark_dirty({out.value()});
    return {input};
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    auto& data = context->saved_data;
    const auto saved = context->get_saved_variables();
    const int64_t first = data["sizes"].toIntList()[0];
    auto zeros = torch::zeros(data["sizes"].toIntVector(), gradients[0].options());
    auto ones = torch::ones({first, data["number"].toInt()}, gradients[0].options());
    return {saved[0].view({-1}) * data["scale"].toDouble(), data["flag"].toBool() ? zeros : ones,
            Tensor()};
  }
};

struct Single : torch::autograd::Function<Single> {
  static Tensor forward(AutogradContext*, const Tensor& input) { return input; }
  static variable_list backward(AutogradContext*, variable_list gradients) { return gradients; }
};

inline std::tuple<Tensor, Tensor> several(Tensor input, std::optional<Tensor> out,
                                          std::optional<int64_t>, int64_t number, double, bool,
                                          std::string name) {
  TORCH_CHECK(input.dim() == 1, "text", number);
  TORCH_CHECK(number, "text", name, "text");
  const auto results = Several::apply(input, out, number);
  return {results[0], results[1]};
}

inline Tensor single(const Tensor& input) { return Single::apply(input); }

inline void use(torch::Library& library) {
  library.def("several", &several);
  library.def("single(Tensor input) -> Tensor");
  library.impl("single", TORCH_FN(single));
  c10::RegisterOperators().op("sample::several", &several).op("sample::single", &single);
}

}  // namespace fatwood_autograd_sample
#pragma clang diagnostic pop
#endif
