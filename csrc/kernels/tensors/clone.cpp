#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

bool clone(Call& call) {
  const Tensor& input = call[0].tensor();
  if (call[1].is_none() ? !input.is_contiguous() : call[1].text() != "contiguous_format") {
    return call.refuse("The copy must be row-major.");
  }
  copy(call.make(0, input.sizes(), input.type()), input);
  return true;
}

const Registration rows{{"aten::clone", 2, kComputed, clone, Rank::kFirst}};

}  // namespace
}  // namespace fatwood::kernels
