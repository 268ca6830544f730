#include "csrc/api/program.h"

#include <algorithm>

#include "csrc/api/status.h"
#include "csrc/api/tensors.h"
#include "csrc/base/copy.h"
#include "csrc/executor/device.h"
#include "csrc/program/state.h"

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
    throw ValueError(
        str("The program has no ", kind, " named ", shown(name), ". It has ", known, "."));
  }
  return found - ports.begin();
}

template <typename Load>
fatwood_status load(const char* name, fatwood_program** result, Load read) {
  return guarded([&] {
    required(result, "program");
    const Device device = executor::device_named(name ? name : "cpu");
    auto session = std::make_shared<executor::Session>(read(), device);
    auto ports = std::make_shared<const api::Ports>(session->stored(), device);
    *result = new fatwood_program{std::move(session), std::move(ports)};
  });
}

// Gives a handle for the session that `make` derives from the program's.
template <typename Make>
fatwood_status derive(const fatwood_program* program, fatwood_program** result, Make make) {
  return guarded([&] {
    required(result, "result");
    std::shared_ptr<executor::Session> session = make(*required(program, "program")->session);
    auto ports = session->stored().place == program->session->stored().place
                     ? program->ports
                     : std::make_shared<const api::Ports>(session->stored(), session->device());
    *result = new fatwood_program{std::move(session), std::move(ports)};
  });
}

template <typename T>
void lend(const std::vector<T>& items, const T** first, size_t* count) {
  required(count, "count");
  *required(first, "result") = items.data();
  *count = items.size();
}

}  // namespace

api::Ports::Ports(const program::Stored& stored, Device given) : signature(stored), device(given) {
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

TensorList api::Ports::borrow(const char* const* names, const fatwood_tensor* tensors,
                              size_t count) const {
  TensorList given = api::borrow(tensors, count, device);
  if (!names) {
    return given;
  }
  TensorList ordered(inputs.size());
  for (size_t i = 0; i < count; ++i) {
    Tensor& place = ordered[index_of(signature.inputs, names[i], "input")];
    FATWOOD_CHECK_VALUE(!place.defined(), "The input ", shown(names[i]), " is given twice.");
    place = std::move(given[i]);
  }
  for (size_t i = 0; i < ordered.size(); ++i) {
    FATWOOD_CHECK_VALUE(ordered[i].defined(), "The input ", shown(inputs[i].name), " is missing.");
  }
  return ordered;
}

fatwood_outputs::fatwood_outputs(TensorList results, std::shared_ptr<const api::Ports> given)
    : tensors(std::move(results)), ports(std::move(given)) {
  for (Tensor& tensor : tensors) {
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

fatwood_status fatwood_program_session(const fatwood_program* program, fatwood_program** session) {
  return derive(program, session, [](const auto& own) { return own.sibling(); });
}

fatwood_status fatwood_program_copy(const fatwood_program* program, fatwood_program** session) {
  return derive(program, session, [](const auto& own) { return own.duplicate(); });
}

fatwood_status fatwood_program_with_adapter(const fatwood_program* program, const char* path,
                                            fatwood_program** adapted) {
  return derive(program, adapted,
                [&](const auto& own) { return own.with_adapter(required(path, "path")); });
}

fatwood_status fatwood_program_entry(const fatwood_program* program, const char* name,
                                     fatwood_program** entry) {
  return derive(program, entry,
                [&](const auto& own) { return own.at_entry(required(name, "name")); });
}

fatwood_status fatwood_program_save_session(const fatwood_program* handle, const char* path) {
  return guarded([&] {
    program::save_session(required(handle, "program")->session->stored(), required(path, "path"));
  });
}

fatwood_status fatwood_program_load_session(const fatwood_program* handle, const char* path) {
  return guarded([&] {
    program::load_session(required(handle, "program")->session->stored(), required(path, "path"));
  });
}

fatwood_status fatwood_program_reset(const fatwood_program* program) {
  return guarded([&] { required(program, "program")->session->reset(); });
}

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
    executor::Session& session = *required(handle, "program")->session;
    TensorList given = handle->ports->borrow(names, inputs, count);
    const bool stays =
        std::ranges::any_of(given, [](const Tensor& input) { return !input.device().is_cpu(); });
    TensorList results = session.call(session.placed(std::move(given)));
    for (Tensor& result : results) {
      result = stays ? result : moved_to(result, kCpu);
    }
    api::wait_for_gpu(inputs, count, session.device());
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
