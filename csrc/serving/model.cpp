#include "csrc/serving/model.h"

#include "csrc/base/copy.h"
#include "csrc/program/alternatives.h"

namespace fatwood::serving {
namespace {

// The tensor itself, if its memory says what its values are.
Tensor viewable(const Tensor& tensor) {
  return tensor.form() == Tensor::Form::kPlain ? tensor : clone(tensor);
}

Tensor joined(std::span<const Rows* const> requests, size_t input, int64_t axis) {
  const Tensor& first = requests[0]->tensors[input];
  Sizes sizes(first.sizes());
  sizes[axis] = 0;
  for (const Rows* rows : requests) {
    sizes[axis] += rows->count;
  }
  Tensor whole = empty(sizes, first.type(), first.device());
  int64_t row = 0;
  for (const Rows* rows : requests) {
    copy(whole.narrow(axis, row, rows->count), rows->tensors[input]);
    row += rows->count;
  }
  return whole;
}

}  // namespace

Model::Runner::Runner(std::shared_ptr<executor::Session> session, bool checks_indices)
    : session_(std::move(session)) {
  if (checks_indices || !session_->device().is_cpu()) {
    checked_ = std::make_unique<executor::CheckedIndices>(*session_);
  }
}

TensorList Model::Runner::operator()(TensorList inputs) const {
  const TensorList placed = session_->placed(std::move(inputs));
  return checked_ && checked_->is_needed() ? checked_->call(placed) : session_->call(placed);
}

Model::Model(const Served& served)
    : joining_(served.session->stored(), served.proofs),
      device_(served.session->device()),
      whole_(served.session, served.checks_indices) {
  if (served.session->stored().graphs.size() == 1) {
    return;
  }
  const std::vector<program::Stored> parts = program::split(served.session->stored());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (joining_.joins(i)) {
      const bool replays = served.session->uses_cuda_graph();
      graphs_.try_emplace(i, std::make_shared<executor::Session>(parts[i], device_, replays),
                          served.checks_indices);
    }
  }
}

Rows Model::admit(const TensorList& inputs) const {
  Rows rows;
  const std::optional<int64_t> count = joining_.check(inputs);
  rows.count = count.value_or(1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    if (count && joining_.why_not().empty()) {
      const int64_t axis = joining_.input_axes()[i];
      rows.shapes.push_back(input.dim());
      for (int64_t dim = 0; dim < input.dim(); ++dim) {
        rows.shapes.push_back(dim == axis ? input.device().index : input.size(dim));
      }
      rows.tensors.push_back(clone(input));
    } else {
      rows.tensors.push_back(clone_as_laid_out(input));
    }
    if (input.device().is_cuda()) {
      rows.copies.emplace_back(host().current_stream(input.device()))->mark();
    }
  }
  return rows;
}

std::vector<TensorList> Model::answer(const Runner& runner,
                                      std::span<const Rows* const> requests) const {
  const Device device = requests[0]->tensors[0].device();
  std::vector<TensorList> results(requests.size());
  if (requests.size() == 1) {  // Its inputs are its own copies, and are not used again.
    for (const Tensor& output : runner(requests[0]->tensors)) {
      results[0].push_back(moved_to(output, device));
    }
    return results;
  }
  TensorList inputs;
  for (const int64_t axis : joining_.input_axes()) {
    inputs.push_back(joined(requests, inputs.size(), axis));
  }
  const TensorList outputs = runner(std::move(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor output = viewable(moved_to(outputs[i], device));
    const int64_t axis = joining_.output_axes()[i];
    int64_t first = 0;
    for (size_t request = 0; request < requests.size(); ++request) {
      const int64_t count = requests[request]->count;
      results[request].push_back(clone(output.narrow(axis, first, count)));
      first += count;
    }
  }
  return results;
}

std::vector<TensorList> Model::run(std::span<const Rows* const> requests) const {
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
    for (const auto& stream : rows->copies) {
      stream->wait_for_mark();
    }
  }
  // Whatever the outcome, the inputs and the weights may be freed next, for other streams to use.
  const auto finish = [&] {
    if (!device_.is_cpu()) {
      host().current_stream(device_)->synchronize();
    }
    for (const Tensor& input : requests[0]->tensors) {
      if (input.device().is_cuda() && input.device() != device_) {
        host().current_stream(input.device())->synchronize();
      }
    }
  };
  std::vector<TensorList> results;
  try {
    results = answer(*runner, requests);
  } catch (...) {
    finish();
    throw;
  }
  finish();
  // Once an answer is freed, its memory must wait for what the caller's stream does with it.
  for (size_t i = 0; i < requests.size(); ++i) {
    for (const Tensor& result : results[i]) {
      if (result.device().is_cuda()) {
        requests[i]->copies[0]->will_use(result);
      }
    }
  }
  return results;
}

}  // namespace fatwood::serving
