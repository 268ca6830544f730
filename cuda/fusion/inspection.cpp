// Private ops that show the steps before a launch, for tests on a machine with no GPU. Their names
// have loading refuse them.
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include "cuda/fusion/compiler.h"
#include "cuda/fusion/source.h"

namespace fatwood::fusion {
namespace {

at::Tensor compiled(at::TensorList inputs, std::string_view text, int64_t architecture) {
  const auto code = code_for(text);
  const Layout layout(*code, inputs, code->scalars, 0);
  std::string image = compile(source_for(*code, layout), architecture);
  return at::from_blob(image.data(), std::ssize(image), at::kByte).clone();
}

// The source, its parameters, and the outputs that those point to.
std::tuple<std::string, std::vector<int64_t>, std::vector<at::Tensor>> prepared(
    at::TensorList inputs, c10::ArrayRef<double> scalars, std::string_view text) {
  const auto code = code_for(text);
  const Layout layout(*code, inputs, scalars.size(), 0);
  std::vector<at::Tensor> outputs;
  for (const Code::Store& store : code->stores) {
    outputs.push_back(at::empty_strided(layout.sizes, layout.strides, store.type));
  }
  const Parameters words = parameters_for(layout, scalars, outputs);
  return {source_for(*code, layout), {words.begin(), words.end()}, outputs};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("_compile_to_file(Tensor[] inputs, str code, int architecture) -> Tensor", &compiled);
  m.def("_source_file(Tensor[] inputs, float[] scalars, str code) -> (str, int[], Tensor[])",
        &prepared);
}

}  // namespace fatwood::fusion
