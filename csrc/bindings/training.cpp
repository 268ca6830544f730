#include <torch/extension.h>
// After torch, which then keeps its precompiled header.
#include <pybind11/numpy.h>

#include "csrc/base/copy.h"
#include "csrc/base/host.h"
#include "csrc/bindings/registry.h"
#include "csrc/bindings/tensors.h"
#include "csrc/executor/device.h"
#include "csrc/training/scheduler.h"
#include "csrc/training/state_file.h"

namespace fatwood::bindings {
namespace {

using namespace training;

using NewWeight = std::tuple<std::string, std::vector<std::string>, std::string, Tensor>;

std::shared_ptr<Checkpoint> new_checkpoint(const std::vector<NewWeight>& weights, int64_t seed,
                                           const std::string& base) {
  State state;
  state.base = base;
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

Tensor host_copy(const Tensor& tensor) {
  return tensor.defined() ? clone(tensor, tensor.type(), kCpu) : tensor;
}

// So that an output which is the input itself has no history.
Tensor detached(const at::Tensor& tensor) {
  return libtorch::from_torch(tensor.requires_grad() ? tensor.detach() : tensor);
}

template <typename T>
Tensor view_of(const py::handle& given) {
  if (!py::isinstance<py::array_t<T, py::array::c_style>>(given)) {
    return {};
  }
  auto array = py::reinterpret_borrow<py::array>(given);
  if (!array.writeable() || reinterpret_cast<uintptr_t>(array.data()) % sizeof(T)) {
    return {};
  }
  return {host().wrap(array.mutable_data(), array.nbytes(), kCpu, nullptr),
          libtorch::from_torch(c10::CppTypeToScalarType<T>::value),
          Ints(array.shape(), array.ndim())};
}

// A small model's step takes less time than torch's own conversions from numpy and back. So the
// commonest arrays are handled here, and the rest by `arrays`, which is the module _arrays.py.
py::tuple step(Module& module, bool training, const py::sequence& given, const py::list& names,
               const py::module_& arrays) {
  const auto is_tensor = [](const py::handle& each) { return THPVariable_Check(each.ptr()); };
  const bool gives_numpy = std::none_of(given.begin(), given.end(), is_tensor);
  TensorList tensors;
  for (const py::object& each : given) {
    // A view does not keep its array alive, so an output that views it in turn is copied below.
    Tensor tensor = gives_numpy ? view_of<float>(each) : Tensor();
    tensor = tensor.defined() || !gives_numpy ? tensor : view_of<int64_t>(each);
    tensors.push_back(tensor.defined() ? tensor
                      : is_tensor(each)
                          ? detached(each.cast<at::Tensor>())
                          : arrays.attr("to_tensor")(each, names[tensors.size()]).cast<Tensor>());
  }
  {
    const py::gil_scoped_release release;
    tensors =
        training ? module.train_step(std::move(tensors)) : module.eval_step(std::move(tensors));
  }

  py::tuple outputs(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    if (!gives_numpy) {
      outputs[i] = tensor;
    } else if (tensor.is_plain() && tensor.dim() == 0 && tensor.type() == Type::kFloat32) {
      outputs[i] = py::array_t<float>(std::vector<py::ssize_t>(), tensor.data<float>());
    } else {
      outputs[i] = arrays.attr("to_numpy")(tensor.memory()->is_borrowed() ? clone(tensor) : tensor);
    }
  }
  return py::make_tuple(outputs, gives_numpy);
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
  def("check_assignable", [](Checkpoint& self, Name name, const Tensor& data) {
    self.lock()->check_assignable(name, data);
  });
  def("assign",
      [](Checkpoint& self, Name name, const Tensor& data) { self.lock()->assign(name, data); });
  def("properties", [](Checkpoint& self) { return self.lock()->properties; });
  def("set_property",
      [](Checkpoint& self, Name name, Property value) { self.lock()->properties[name] = value; });
  def("erase_property", [](Checkpoint& self, Name name) { self.lock()->properties.erase(name); });
  def("set_optimizer", [](Checkpoint& self, int64_t step, double rate, storage::Tensors moments) {
    self.lock()->optimizer = {step, rate, std::move(moments)};
  });
  def("optimizer", [](Checkpoint& self) {
    const auto held = self.lock()->optimizer;
    return held ? std::optional(std::tuple(held->step, held->learning_rate, held->moments))
                : std::nullopt;
  });
  def("train_steps", [](Checkpoint& self) { return self.lock()->train_steps; });
  def("set_train_steps", [](Checkpoint& self, int64_t steps) { self.lock()->train_steps = steps; });
  def("seed", [](Checkpoint& self) { return self.lock()->seed; });
  def("base", [](Checkpoint& self) { return self.lock()->base; });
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
        return new Module(train_path, checkpoint, eval_path, executor::device_named(device),
                          cuda_graph);
      }))
      .def("step", &step)
      .def("backward", &Module::backward, Released())
      .def("lazy_reset_grad", &Module::lazy_reset_grad, Released())
      .def("input_gradients", &Module::input_gradients, Released())
      .def("input_names", &Module::input_names)
      .def("output_names", &Module::output_names)
      .def("parameters_size", &Module::parameters_size)
      .def("flat_parameters", &Module::flat_parameters, Released())
      .def("assign_flat_parameters", &Module::assign_flat_parameters, Released())
      .def("eval_program", &Module::eval_program, py::return_value_policy::reference_internal)
      .def("export_for_inference", &Module::export_for_inference, Released());

  py::class_<Optimizer, std::shared_ptr<Optimizer>>(m, "Optimizer")
      .def(py::init([](const std::string& path, const Module& module) {
        const py::gil_scoped_release release;
        return std::make_shared<Optimizer>(path, module);
      }))
      .def("step", &Optimizer::step, Released())
      .def("steps_taken", &Optimizer::steps_taken, Released())
      .def("learning_rate", &Optimizer::learning_rate, Released())
      .def("set_learning_rate", &Optimizer::set_learning_rate, Released());

  py::enum_<Schedule::Shape>(m, "ScheduleShape")
      .value("linear", Schedule::Shape::kLinear)
      .value("cosine", Schedule::Shape::kCosine)
      .value("constant", Schedule::Shape::kConstant);
  py::class_<Schedule>(m, "Schedule")
      .def(py::init<Schedule::Shape, int64_t, int64_t, double>())
      .def("first_rate", &Schedule::first_rate)
      .def("rate_after", &Schedule::rate_after);
});

}  // namespace
}  // namespace fatwood::bindings
