#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "csrc/bindings/registry.h"
#include "csrc/profiler/process.h"
#include "csrc/profiler/recording.h"
#include "csrc/profiler/sites.h"
#include "csrc/profiler/summary.h"
#include "csrc/profiler/trace.h"

namespace py = pybind11;

namespace fatwood::bindings {
namespace {

using namespace profiler;

// pybind11 holds no pointers to const.
struct SharedSnapshot {
  std::shared_ptr<const Snapshot> data;
};

py::list rows_of(const SharedSnapshot& shared) {
  py::list rows;
  for (const Row& row : shared.data->rows) {
    rows.append(py::make_tuple(shared.data->names[row.name], row.calls, row.total_ns, row.self_ns,
                               row.p50_ns, row.p90_ns, row.p99_ns, row.max_ns, row.device_ns));
  }
  return rows;
}

py::list groups_of(const SharedSnapshot& shared, const std::vector<std::string>& group_by) {
  const std::vector<size_t> keys = site_keys(group_by);
  py::list rows;
  for (const Site& group : group_sites(*shared.data, keys)) {
    py::list labels;
    for (const size_t key : keys) {
      labels.append(group.labels[key]);
    }
    rows.append(py::make_tuple(py::tuple(labels), group.calls, group.total_ns, group.self_ns,
                               group.max_ns, group.device_ns));
  }
  return rows;
}

const Registration registration([](py::module_& m) {
  py::enum_<Mode>(m, "ProfilerMode")
      .value("cpu", Mode::kCpu)
      .value("cuda", Mode::kCuda)
      .value("nvtx", Mode::kNvtx);
  m.attr("default_capacity") = kDefaultCapacity;

  py::class_<SharedSnapshot>(m, "Snapshot")
      .def("rows", &rows_of)
      .def("groups", &groups_of)
      .def("overwritten", [](const SharedSnapshot& self) { return self.data->overwritten; })
      .def("summary",
           [](const SharedSnapshot& self, std::optional<size_t> limit,
              const std::vector<std::string>& group_by) {
             const Summary summary(*self.data, limit.value_or(SIZE_MAX), group_by);
             return py::make_tuple(summary.text(), summary.cells, summary.notes);
           })
      .def(
          "write",
          [](const SharedSnapshot& self, const std::string& path) {
            write_trace(*self.data, path);
          },
          Released());

  py::class_<Recording>(m, "Recording")
      .def(py::init([](Mode mode, size_t capacity, bool ops, bool shapes, std::string dump_path,
                       int dump_signal) {
        return new Recording({mode, capacity, ops, shapes, std::move(dump_path), dump_signal});
      }))
      .def("stop", &Recording::stop, Released())
      .def("dump", &Recording::dump, Released())
      .def(
          "snapshot", [](const Recording& self) { return SharedSnapshot{self.snapshot()}; },
          Released());

  m.def("path_for_process",
        [](const std::string& pattern) { return py::bytes(path_for_process(pattern)); });
  m.def("merge_perfetto", &merge_perfetto, Released());
});

}  // namespace
}  // namespace fatwood::bindings
