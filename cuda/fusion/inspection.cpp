// Private ops that show the steps before a launch, for tests on a machine with no GPU. Their names
// have loading refuse them.
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include "cuda/fusion/compiler.h"
#include "cuda/fusion/source.h"

namespace fatwood::fusion {
namespace {

at::Tensor compiled(at::TensorList inputs, std::string_view text, int64_t architecture) {
  const libtorch::FusedCall call({}, inputs, code_for(text)->scalars, text);
  std::string image = compile(source_for(call.code(), call.layout()), architecture);
  return at::from_blob(image.data(), std::ssize(image), at::kByte).clone();
}

// The source, its parameters, and the outputs that those point to.
std::tuple<std::string, std::vector<int64_t>, std::vector<at::Tensor>> prepared(
    at::TensorList inputs, c10::ArrayRef<double> scalars, std::string_view text) {
  const libtorch::FusedCall call({}, inputs, scalars.size(), text);
  const std::vector<at::Tensor> outputs = call.new_outputs();
  const Parameters words = parameters_for(call.layout(), scalars, outputs);
  return {source_for(call.code(), call.layout()), {words.begin(), words.end()}, outputs};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("_compile_to_file(Tensor[] inputs, str code, int architecture) -> Tensor", &compiled);
  m.def("_source_file(Tensor[] inputs, float[] scalars, str code) -> (str, int[], Tensor[])",
        &prepared);
}

}  // namespace fatwood::fusion
