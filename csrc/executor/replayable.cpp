#include "csrc/executor/replayable.h"

namespace fatwood::executor {

void check_replayable(const Executable& executable) {
  TORCH_CHECK_VALUE(executable.device().is_cuda(), "A CUDA graph needs a CUDA device, and this is ",
                    executable.device(), ".");
  TORCH_CHECK_VALUE(!executable.writes_inputs(), "The model changes an input in place, and a ",
                    "CUDA graph works on copies. Clone the input in the model.");
  for (const program::Stage& stage : executable.graph().stages) {
    for (const program::Node& node : stage.nodes) {
      std::vector<program::Slot> symbols;
      for (const program::Binding& result : node.results) {
        result.list_bound_symbols(symbols);
      }
      TORCH_CHECK_VALUE(symbols.empty(), node.op->name, place_of(node), " brings a value to the ",
                        "host, which a CUDA graph cannot do. Run it without one.");
    }
  }
}

}  // namespace fatwood::executor
