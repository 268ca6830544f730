#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/comm/communicator.h"
#include "csrc/comm/devices.h"

namespace fatwood::bindings {
namespace {

const Registration registration([](py::module_& m) {
  m.def("scatter", &comm::scatter, Released());
  m.def("gather", &comm::gather, Released());
  m.def("buckets_of", &comm::buckets_of);
  m.def("broadcast", &comm::broadcast, Released());
  m.def("reduce_add", &comm::reduce_add, Released());

  py::enum_<comm::Reduction>(m, "Reduction")
      .value("sum", comm::Reduction::kSum)
      .value("product", comm::Reduction::kProduct)
      .value("min", comm::Reduction::kMin)
      .value("max", comm::Reduction::kMax)
      .value("mean", comm::Reduction::kMean);
  // Closing waits for the other ranks, which may be threads of this process.
  py::class_<comm::Communicator>(m, "Communicator", py::release_gil_before_calling_cpp_dtor())
      .def("all_reduce", &comm::Communicator::all_reduce, Released());
  m.def("nccl_unique_id", [] { return py::bytes(comm::backend().unique_id()); });
  m.def(
      "nccl_connect",
      [](const std::string& id, int rank, int world_size, int device) {
        return comm::backend().connect(id, rank, world_size, device);
      },
      Released());
});

}  // namespace
}  // namespace fatwood::bindings
