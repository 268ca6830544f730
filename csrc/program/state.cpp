#include "csrc/program/state.h"

#include "csrc/base/copy.h"
#include "csrc/base/zero_pages.h"
#include "csrc/program/turns.h"
#include "csrc/storage/checksum.h"

namespace fatwood::program {
namespace {

constexpr storage::Format kFormat{"session", 1};

std::unique_lock<std::mutex> take_turn(const Stored& program) {
  Device device = kCpu;
  for (const std::string& name : program.changing) {
    device = device.is_cpu() ? program.tensors.at(name).device() : device;
  }
  return program.turns->take(device);
}

// Of all that its results depend on, but for the tensors that change.
std::string identity_of(const Stored& program) {
  storage::Checksum checksum;
  std::set<std::string> weights;
  for (const auto& graph : program.all) {
    checksum.add(graph->text);
    for (const Weight& weight : graph->weights) {
      const bool is_of_base = weight.role == Role::kFrozen && !graph->base.empty();
      if (!is_of_base && !program.changing.contains(weight.name)) {
        weights.insert(weight.name);
      }
    }
  }
  for (const std::string& name : weights) {
    const Tensor& own = program.tensors.at(name);
    const Tensor plain = own.device().is_cpu() ? contiguous(own) : clone(own, own.type(), kCpu);
    checksum.add({plain.data<char>(), plain.nbytes()});
  }
  return checksum.digits();
}

[[noreturn]] void refuse() {
  throw files::FormatError(
      "It is a session of another program. Load the one that it was saved from, with the same "
      "adapter.");
}

}  // namespace

storage::Tensors read_changing(const Stored& program) {
  const auto turn = take_turn(program);
  storage::Tensors values;
  for (const std::string& name : program.changing) {
    const Tensor& tensor = program.tensors.at(name);
    values[name] = program.state.contains(name) ? clone(used_bytes(tensor))
                                                : clone(tensor, tensor.type(), kCpu);
  }
  return values;
}

void write_changing(const Stored& program, const storage::Tensors& values) {
  const auto fits = [&](const std::string& name, const auto& given) {
    const Tensor &own = program.tensors.at(name), &value = given.second;
    return name == given.first &&
           (program.state.contains(name)
                ? value.type() == Type::kUInt8 && value.dim() == 1 && value.nbytes() <= own.nbytes()
                : value.type() == own.type() && value.sizes() == own.sizes());
  };
  if (!std::equal(program.changing.begin(), program.changing.end(), values.begin(), values.end(),
                  fits)) {
    refuse();
  }
  const auto turn = take_turn(program);
  for (const auto& [name, value] : values) {
    (program.state.contains(name) ? set_bytes : copy)(program.tensors.at(name), value);
  }
}

void save_session(const Stored& program, const std::string& path) {
  storage::write_tensor_file(path, kFormat, {read_changing(program), identity_of(program)});
}

void load_session(const Stored& program, const std::string& path) {
  files::InputFile input(path);
  storage::reading(path, [&] {
    const storage::TensorFile file = storage::read_tensor_file(input, kFormat);
    file.description == identity_of(program) ? write_changing(program, file.tensors) : refuse();
  });
}

}  // namespace fatwood::program
