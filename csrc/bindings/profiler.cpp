#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/profiler/recorder.h"

namespace fatwood::bindings {
namespace {

py::tuple stop() {
  profiler::Recording recording;
  {
    // Stopping waits for the device.
    const py::gil_scoped_release release;
    recording = profiler::stop();
  }
  py::list rows;
  for (const profiler::Record& record : recording.records) {
    rows.append(py::make_tuple(record.name, record.thread, record.start_ns, record.duration_ns,
                               record.device_ms));
  }
  return py::make_tuple(rows, recording.dropped);
}

const Registration registration([](py::module_& m) {
  py::enum_<profiler::Mode>(m, "ProfilerMode")
      .value("cpu", profiler::Mode::kCpu)
      .value("cuda", profiler::Mode::kCuda)
      .value("nvtx", profiler::Mode::kNvtx);
  m.def("start_profile", [](profiler::Mode mode) { profiler::start(mode); });
  m.def("stop_profile", &stop);
  py::class_<profiler::Span>(m, "Span")
      .def(py::init<std::string_view>())
      .def("end", &profiler::Span::end);
});

}  // namespace
}  // namespace fatwood::bindings
