#include <torch/extension.h>

#include "csrc/bindings/registry.h"
#include "csrc/executor/device.h"
#include "csrc/training/optimizer.h"
#include "csrc/training/state_file.h"

namespace fatwood::bindings {
namespace {

using namespace training;

using NewWeight = std::tuple<std::string, std::vector<std::string>, std::string, at::Tensor>;

std::shared_ptr<Checkpoint> new_checkpoint(const std::vector<NewWeight>& weights, int64_t seed) {
  State state;
  for (const auto& [name, aliases, role, data] : weights) {
    state.add({name, aliases, use_named(role), data, {}});
  }
  state.seed = seed;
  return std::make_shared<Checkpoint>(std::move(state));
}

auto weights_of(Checkpoint& checkpoint) {
  const auto state = checkpoint.lock();
  std::vector<std::tuple<std::string, std::vector<std::string>, std::string_view>> all;
  for (const Weight& weight : state->weights()) {
    all.emplace_back(weight.name, weight.aliases, name_of(weight.use));
  }
  return all;
}

at::Tensor host_copy(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(at::kCPU, tensor.scalar_type(), false, true) : tensor;
}

void bind_checkpoint(py::module_& m) {
  using Name = const std::string&;
  py::class_<Checkpoint, std::shared_ptr<Checkpoint>> checkpoint(m, "Checkpoint");
  const auto def = [&](const char* name, auto function) {
    checkpoint.def(name, function, Released());
  };
  def("save", [](Checkpoint& self, Name path, bool with_optimizer) {
    save_state(*self.lock(), path, with_optimizer);
  });
  def("weights", &weights_of);
  def("role", [](Checkpoint& self, Name name) { return name_of(self.lock()->at(name).use); });
  def("data", [](Checkpoint& self, Name name) { return host_copy(self.lock()->at(name).data); });
  def("gradient",
      [](Checkpoint& self, Name name) { return host_copy(self.lock()->at(name).gradient); });
  def("check_assignable", [](Checkpoint& self, Name name, const at::Tensor& data) {
    self.lock()->check_assignable(name, data);
  });
  def("assign",
      [](Checkpoint& self, Name name, const at::Tensor& data) { self.lock()->assign(name, data); });
  def("properties", [](Checkpoint& self) { return self.lock()->properties; });
  def("set_property",
      [](Checkpoint& self, Name name, Property value) { self.lock()->properties[name] = value; });
  def("erase_property", [](Checkpoint& self, Name name) { self.lock()->properties.erase(name); });
  def("seed", [](Checkpoint& self) { return self.lock()->seed; });
  def("set_seed", [](Checkpoint& self, int64_t seed) { self.lock()->seed = seed; });
  def("loss_scale", [](Checkpoint& self) { return self.lock()->loss_scale.value; });

  m.def("new_checkpoint", &new_checkpoint, Released());
  m.def(
      "load_checkpoint", [](Name path) { return std::make_shared<Checkpoint>(load_state(path)); },
      Released());
}

const Registration registration([](py::module_& m) {
  bind_checkpoint(m);

  py::class_<Module>(m, "Module")
      .def(py::init([](const std::string& train_path, std::shared_ptr<Checkpoint> checkpoint,
                       const std::string& eval_path, const std::string& device, bool cuda_graph) {
        const py::gil_scoped_release release;
        return new Module(train_path, checkpoint, eval_path, executor::device_named(device), cuda_graph);
      }))
      .def("train_step", &Module::train_step, Released())
      .def("eval_step", &Module::eval_step, Released())
      .def("backward", &Module::backward, Released())
      .def("lazy_reset_grad", &Module::lazy_reset_grad, Released())
      .def("input_gradients", &Module::input_gradients, Released())
      .def("input_names", &Module::input_names)
      .def("output_names", &Module::output_names)
      .def("parameters_size", &Module::parameters_size)
      .def("flat_parameters", &Module::flat_parameters, Released())
      .def("assign_flat_parameters", &Module::assign_flat_parameters, Released())
      .def("export_for_inference", &Module::export_for_inference, Released());

  py::class_<Optimizer, std::shared_ptr<Optimizer>>(m, "Optimizer")
      .def(py::init([](const std::string& path, const Module& module) {
        const py::gil_scoped_release release;
        return std::make_shared<Optimizer>(path, module);
      }))
      .def("step", &Optimizer::step, Released())
      .def("learning_rate", &Optimizer::learning_rate, Released())
      .def("set_learning_rate", &Optimizer::set_learning_rate, Released());

  py::class_<LinearScheduler>(m, "LinearScheduler")
      .def(py::init([](std::shared_ptr<Optimizer> optimizer, int64_t warmup_steps,
                       int64_t total_steps, double initial) {
        const py::gil_scoped_release release;
        return LinearScheduler(optimizer, warmup_steps, total_steps, initial);
      }))
      .def("step", &LinearScheduler::step, Released());
});

}  // namespace
}  // namespace fatwood::bindings
