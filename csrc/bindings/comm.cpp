#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/comm/devices.h"
#include "csrc/comm/group.h"
#include "csrc/comm/nccl.h"

namespace fatwood::bindings {
namespace {

// This rank's end of a transfer between two, on a channel of its own.
comm::Transfer start_passing(const comm::Tensors& tensors, int64_t source, int64_t target,
                             const std::string& channel) {
  const comm::Group group({std::min(source, target), std::max(source, target)}, channel);
  const bool sends = group.member() == group.member_with_rank(source);
  comm::Transfer transfer;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel()) {
      comm::Call call{.kind = sends ? comm::Call::kSend : comm::Call::kReceive,
                      .peer = 1 - group.member()};
      sends ? call.from = tensor.resolve_conj().resolve_neg().contiguous() : call.to = tensor;
      transfer.then(group.start(call));
    }
  }
  return transfer;
}

const Registration registration([](py::module_& m) {
  m.def("scatter", &comm::scatter, Released());
  m.def("gather", &comm::gather, Released());
  m.def("buckets_of", &comm::buckets_of);
  m.def("broadcast", &comm::broadcast, Released());
  m.def("reduce_add", &comm::reduce_add, Released());

  py::class_<comm::Transfer>(m, "Transfer").def("wait", &comm::Transfer::wait, Released());
  m.def("start_passing", &start_passing, Released());

  py::enum_<comm::Reduction>(m, "Reduction")
      .value("sum", comm::Reduction::kSum)
      .value("product", comm::Reduction::kProduct)
      .value("min", comm::Reduction::kMin)
      .value("max", comm::Reduction::kMax)
      .value("mean", comm::Reduction::kMean);
  // Closing waits for the other ranks, which may be threads of this process.
  py::class_<comm::Transport>(m, "Communicator", py::release_gil_before_calling_cpp_dtor())
      .def(
          "all_reduce",
          [](const comm::Transport& self, const at::Tensor& tensor, comm::Reduction reduction) {
            self.start({.kind = comm::Call::kAllReduce, .to = tensor, .reduction = reduction})
                .wait();
          },
          Released());
  m.def("nccl_unique_id", [] { return py::bytes(comm::nccl().unique_id()); });
  m.def(
      "nccl_connect",
      [](const std::string& id, int rank, int world_size, int device) {
        return comm::nccl().connect(id, rank, world_size, device);
      },
      Released());
});

}  // namespace
}  // namespace fatwood::bindings
