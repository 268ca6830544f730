#include "csrc/serving/model.h"

#include <ATen/ops/cat.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstring>

#include "csrc/executor/workspace.h"
#include "csrc/program/alternatives.h"

namespace fatwood::serving {
namespace {

bool is_block(const at::Tensor& tensor) {
  return kernels::is_plain(tensor) && tensor.is_cpu() && tensor.is_contiguous();
}

// Without the dispatcher where it can: for a small model, these copies are most of the work.
at::Tensor copy_rows(const at::Tensor& from, int64_t axis, int64_t first, int64_t count,
                     c10::Device device) {
  if (axis != 0 || !is_block(from) || !device.is_cpu() || from.numel() == 0) {
    return from.narrow(axis, first, count).to(device, from.scalar_type(), false, true);
  }
  at::DimVector sizes(from.sizes());
  const size_t row = from.nbytes() / std::exchange(sizes[0], count);
  at::Tensor copy = executor::allocate(sizes, {}, from.scalar_type());
  if (count) {
    std::memcpy(copy.mutable_data_ptr(),
                static_cast<const char*>(from.const_data_ptr()) + first * row, count * row);
  }
  return copy;
}

c10::Stream current_stream(c10::Device device) {
  return c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
}

}  // namespace

Model::Runner::Runner(std::shared_ptr<const executor::Program> program, bool checks_indices)
    : program_(std::move(program)) {
  if (checks_indices || !program_->device().is_cpu()) {
    checked_.emplace(*program_);
  }
}

Tensors Model::Runner::operator()(Tensors inputs) const {
  const std::vector<c10::IValue> placed = program_->placed(std::move(inputs));
  return checked_ && checked_->is_needed() ? checked_->run(placed) : program_->run(placed);
}

Model::Model(const Served& served)
    : joining_(served.program->stored(), served.proofs),
      device_(served.program->device()),
      whole_(served.program, served.checks_indices) {
  if (served.program->stored().graphs.size() == 1) {
    return;
  }
  const std::vector<program::Stored> parts = program::split(served.program->stored());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (joining_.joins(i)) {
      const bool replays = served.program->uses_cuda_graph();
      graphs_.try_emplace(i, std::make_shared<executor::Program>(parts[i], device_, replays),
                          served.checks_indices);
    }
  }
}

Rows Model::admit(const Tensors& inputs) const {
  const executor::PlainDispatch plain;
  Rows rows;
  const std::optional<int64_t> count = joining_.check(inputs);
  rows.count = count.value_or(1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor& input = inputs[i];
    if (count && joining_.why_not().empty()) {
      const int64_t axis = joining_.input_axes()[i];
      rows.shapes.push_back(input.dim());
      for (int64_t dim = 0; dim < input.dim(); ++dim) {
        rows.shapes.push_back(dim == axis ? input.get_device() : input.size(dim));
      }
      rows.tensors.push_back(copy_rows(input, axis, 0, rows.count, input.device()));
    } else {
      rows.tensors.push_back(input.clone());
    }
    if (input.is_cuda()) {
      auto& [stream, event] = rows.copies.emplace_back(current_stream(input.device()), c10::kCUDA);
      event.record(stream);
    }
  }
  return rows;
}

std::vector<Tensors> Model::answer(const Runner& runner,
                                   std::span<const Rows* const> requests) const {
  const c10::Device device = requests[0]->tensors[0].device();
  std::vector<Tensors> results(requests.size());
  if (requests.size() == 1) {  // Its inputs are its own copies, and are not used again.
    for (const at::Tensor& output : runner(requests[0]->tensors)) {
      results[0].push_back(output.device() == device ? output : output.to(device));
    }
    return results;
  }
  Tensors joined, parts;
  for (size_t i = 0; i < joining_.input_axes().size(); ++i) {
    parts.clear();
    for (const Rows* rows : requests) {
      parts.push_back(rows->tensors[i]);
    }
    joined.push_back(at::cat(parts, joining_.input_axes()[i]));
  }
  const Tensors outputs = runner(std::move(joined));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const at::Tensor output = outputs[i].to(device).contiguous();
    const int64_t axis = joining_.output_axes()[i];
    int64_t first = 0;
    for (size_t request = 0; request < requests.size(); ++request) {
      const int64_t count = requests[request]->count;
      results[request].push_back(copy_rows(output, axis, first, count, device));
      first += count;
    }
  }
  return results;
}

std::vector<Tensors> Model::run(std::span<const Rows* const> requests) const {
  const Runner* runner = &whole_;
  if (requests.size() > 1) {
    std::vector<int64_t> counts;
    for (const Rows* rows : requests) {
      counts.push_back(rows->count);
    }
    const std::optional<size_t> graph = joining_.graph_for(requests[0]->tensors, counts);
    if (!graph) {
      return {};
    }
    runner = graphs_.empty() ? runner : &graphs_.at(*graph);
  }
  for (const Rows* rows : requests) {
    for (const auto& [stream, event] : rows->copies) {
      event.block(current_stream(stream.device()));
    }
  }
  // Whatever the outcome, the inputs and the weights may be freed next, for other streams to use.
  const auto finish = [&] {
    if (!device_.is_cpu()) {
      current_stream(device_).synchronize();
    }
    for (const auto& [stream, event] : requests[0]->copies) {
      current_stream(stream.device()).synchronize();
    }
  };
  const executor::PlainDispatch plain;
  std::vector<Tensors> results;
  try {
    results = answer(*runner, requests);
  } catch (...) {
    finish();
    throw;
  }
  finish();
  // Once an answer is freed, its memory must wait for what the caller's stream does with it.
  for (size_t i = 0; i < requests.size(); ++i) {
    for (const at::Tensor& result : results[i]) {
      if (result.is_cuda()) {
        result.record_stream(requests[i]->copies[0].first);
      }
    }
  }
  return results;
}

}  // namespace fatwood::serving
