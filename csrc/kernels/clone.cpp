// A contiguous copy, of a tensor whose rows are dense already. Torch transposes better.
#include "csrc/kernels/rows.h"
#include "csrc/kernels/walk.h"

namespace fatwood::kernels {

bool clone(Arguments arguments, Results& results) {
  const at::Tensor* input = tensor_of(arguments[0]);
  if (!input ||
      !(arguments[1].isNone() ? input->is_contiguous()
                              : arguments[1].toMemoryFormat() == at::MemoryFormat::Contiguous)) {
    return false;
  }
  Walk walk;
  for (int64_t dim = input->dim(); dim-- > 0;) {
    walk.add(input->size(dim), input->stride(dim));
  }
  if (walk.axes()[0].stride > 1) {
    return false;
  }
  const float* const from = floats_of(*input);
  float* const to = results.floats(0, input->sizes());
  for_ranges(input->numel(), 1, [=, walk = &walk](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    walk->gather(from, begin, end - begin, to + begin, [](float x) FATWOOD_LAMBDA { return x; });
  });
  return true;
}

}  // namespace fatwood::kernels
