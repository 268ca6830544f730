#include "csrc/api/program.h"

#include <ATen/DLConvertor.h>

#include <algorithm>

#include "csrc/api/status.h"
#include "csrc/api/tensors.h"
#include "csrc/executor/device.h"

using namespace fatwood;
using api::guarded;
using api::required;
using storage::shown;

namespace {

size_t index_of(const std::vector<program::Port>& ports, const char* name, const char* kind) {
  const auto found = std::ranges::find(ports, required(name, "name"), &program::Port::name);
  if (found == ports.end()) {
    std::string known;
    for (const program::Port& port : ports) {
      known += (known.empty() ? "" : ", ") + shown(port.name);
    }
    C10_THROW_ERROR(ValueError, c10::str("The program has no ", kind, " named ", shown(name),
                                         ". It has ", known, "."));
  }
  return found - ports.begin();
}

template <typename Load>
fatwood_status load(const char* name, fatwood_program** result, Load read) {
  return guarded([&] {
    required(result, "program");
    const c10::Device device = executor::device_named(name ? name : "cpu");
    auto program = std::make_shared<const executor::Program>(read(), device);
    auto ports = std::make_shared<const api::Ports>(program->stored(), device);
    *result = new fatwood_program{std::move(program), std::move(ports)};
  });
}

template <typename T>
void lend(const std::vector<T>& items, const T** first, size_t* count) {
  required(count, "count");
  *required(first, "result") = items.data();
  *count = items.size();
}

}  // namespace

api::Ports::Ports(const program::Stored& stored, c10::Device given)
    : signature(stored), device(given) {
  inputs = convert(signature.inputs);
  outputs = convert(signature.outputs);
}

std::vector<fatwood_port> api::Ports::convert(const std::vector<program::Port>& ports) {
  std::vector<fatwood_port> converted;
  for (const program::Port& port : ports) {
    auto& shape = shapes_.emplace_back();
    auto& sizes = sizes_.emplace_back();
    for (const program::Port::Size& size : port.shape) {
      shape.push_back(size.fixed);
      sizes.push_back(size.text.c_str());
    }
    converted.push_back({port.name.c_str(), code_of(port.type), static_cast<int32_t>(shape.size()),
                         shape.data(), sizes.data()});
  }
  return converted;
}

std::vector<at::Tensor> api::Ports::borrow(const char* const* names, const fatwood_tensor* tensors,
                                           size_t count) const {
  std::vector<at::Tensor> given = api::borrow(tensors, count, device);
  if (!names) {
    return given;
  }
  std::vector<at::Tensor> ordered(inputs.size());
  for (size_t i = 0; i < count; ++i) {
    at::Tensor& place = ordered[index_of(signature.inputs, names[i], "input")];
    TORCH_CHECK_VALUE(!place.defined(), "The input ", shown(names[i]), " is given twice.");
    place = std::move(given[i]);
  }
  for (size_t i = 0; i < ordered.size(); ++i) {
    TORCH_CHECK_VALUE(ordered[i].defined(), "The input ", shown(inputs[i].name), " is missing.");
  }
  return ordered;
}

fatwood_outputs::fatwood_outputs(std::vector<at::Tensor> results,
                                 std::shared_ptr<const api::Ports> given)
    : tensors(std::move(results)), ports(std::move(given)) {
  for (at::Tensor& tensor : tensors) {
    views.push_back(api::view_of(tensor));
  }
  api::wait_for_gpu(views.data(), views.size(), ports->device);
}

fatwood_status fatwood_program_load(const char* path, const char* device,
                                    fatwood_program** result) {
  return load(device, result,
              [&] { return program::load(required(path, "path"), program::Kind::kInference); });
}

fatwood_status fatwood_program_load_buffer(const void* data, size_t size, const char* device,
                                           fatwood_program** result) {
  return load(device, result, [&] {
    files::InputFile input("the buffer", {static_cast<const char*>(required(data, "data")), size});
    return program::load(input, program::Kind::kInference);
  });
}

void fatwood_program_free(fatwood_program* program) { delete program; }

fatwood_status fatwood_program_inputs(const fatwood_program* program, const fatwood_port** ports,
                                      size_t* count) {
  return guarded([&] { lend(required(program, "program")->ports->inputs, ports, count); });
}

fatwood_status fatwood_program_outputs(const fatwood_program* program, const fatwood_port** ports,
                                       size_t* count) {
  return guarded([&] { lend(required(program, "program")->ports->outputs, ports, count); });
}

fatwood_status fatwood_program_run(const fatwood_program* handle, const char* const* names,
                                   const fatwood_tensor* inputs, size_t count,
                                   fatwood_outputs** outputs) {
  return guarded([&] {
    required(outputs, "outputs");
    const executor::Program& program = *required(handle, "program")->program;
    std::vector<at::Tensor> given = handle->ports->borrow(names, inputs, count);
    const bool stays = std::ranges::any_of(given, [](const auto& each) { return !each.is_cpu(); });
    std::vector<at::Tensor> results = program.run(program.placed(std::move(given)));
    for (at::Tensor& result : results) {
      result = stays || result.is_cpu() ? result : result.cpu();
    }
    api::wait_for_gpu(inputs, count, program.device());
    *outputs = new fatwood_outputs(std::move(results), handle->ports);
  });
}

fatwood_status fatwood_outputs_tensors(const fatwood_outputs* outputs,
                                       const fatwood_tensor** tensors, size_t* count) {
  return guarded([&] { lend(required(outputs, "outputs")->views, tensors, count); });
}

fatwood_status fatwood_outputs_find(const fatwood_outputs* outputs, const char* name,
                                    size_t* index) {
  return guarded([&] {
    *required(index, "index") =
        index_of(required(outputs, "outputs")->ports->signature.outputs, name, "output");
  });
}

void fatwood_outputs_free(fatwood_outputs* outputs) { delete outputs; }

fatwood_status fatwood_outputs_to_dlpack(const fatwood_outputs* outputs, size_t index,
                                         DLManagedTensorVersioned** tensor) {
  return guarded([&] {
    const std::vector<at::Tensor>& all = required(outputs, "outputs")->tensors;
    TORCH_CHECK_VALUE(index < all.size(), "The index is ", index, ", and there are ", all.size(),
                      " outputs.");
    required(tensor, "tensor");
    *tensor = at::toDLPackVersioned(all[index]);
  });
}

fatwood_status fatwood_tensor_from_dlpack(const void* dl_tensor, fatwood_tensor* view) {
  return guarded([&] {
    const DLTensor& given = *static_cast<const DLTensor*>(required(dl_tensor, "dl_tensor"));
    const DLDeviceType place = given.device.device_type;
    TORCH_CHECK_VALUE(place == kDLCPU || place == kDLCUDAHost || place == kDLCUDA,
                      "The DLTensor must be in the memory of the host or of a CUDA device.");
    const int32_t type = api::code_of(at::toScalarType(given.dtype));
    TORCH_CHECK_TYPE(type, "The DLTensor's type is none of fatwood_type.");
    char* const data = given.data ? static_cast<char*>(given.data) + given.byte_offset : nullptr;
    *required(view, "view") = {data,        type,          given.ndim,
                               given.shape, given.strides, place == kDLCUDA};
  });
}
