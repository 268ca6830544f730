#include "csrc/serving/model.h"

#include <algorithm>
#include <bit>

#include "csrc/base/copy.h"
#include "csrc/program/alternatives.h"

namespace fatwood::serving {
namespace {

constexpr uint64_t kBatchesPerAudit = 256;

// The tensor itself, if its memory says what its values are.
Tensor viewable(const Tensor& tensor) {
  return tensor.form() == Tensor::Form::kPlain ? tensor : clone(tensor);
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

[[clang::minsize]] Model::Model(const Served& served, const PaddingOptions& padding)
    : joining_(served.session->stored(), served.proofs),
      device_(served.session->device()),
      runs_side_by_side_(device_.is_cpu() && served.session->stored().changing.empty()),
      whole_(served.session, served.checks_indices),
      is_audited_(padding.buckets.size()) {
  const program::Stored& stored = served.session->stored();
  if (stored.graphs.size() > 1) {
    const std::vector<program::Stored> parts = program::split(stored);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (joining_.joins(i)) {
        const bool replays = served.session->uses_cuda_graph();
        graphs_.try_emplace(i, std::make_shared<executor::Session>(parts[i], device_, replays),
                            served.checks_indices);
      }
    }
  }
  if (padding.buckets.empty()) {
    FATWOOD_CHECK_VALUE(padding.mask.empty() && padding.values.empty(),
                        "`mask` and pad_values are for padding. Give length_buckets too.");
    return;
  }
  padding_.emplace(joining_, padding);
  trials_.emplace(joining_, stored, std::cref(runner_of(joining_.usual())), *padding_);
  pads_ = true;
}

void Model::check_replaceable_by(const Model& other) const {
  joining_.check_replaceable_by(other.joining_);
  FATWOOD_CHECK_VALUE(!padding_ || padding_->input_axes == other.padding_->input_axes,
                      "The new program's inputs have their length in other places than the old "
                      "one's. Give it a batcher of its own.");
}

std::string Model::why_not_joined() const {
  const std::lock_guard lock(mutex_);
  return joining_.why_not() + why_not_padded_;
}

Rows Model::admit(const TensorList& inputs) const {
  Rows rows;
  const std::optional<int64_t> count = joining_.check(inputs);
  rows.count = count.value_or(1);
  rows.length = count && pads_ ? padding_->length_of(inputs) : 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    if (count && joining_.why_not().empty()) {
      const int64_t axis = joining_.input_axes()[i];
      rows.shapes.push_back(input.dim());
      for (int64_t dim = 0; dim < input.dim(); ++dim) {
        rows.shapes.push_back(dim == axis ? input.device().index : input.size(dim));
      }
      for (const int64_t padded : rows.length ? padding_->input_axes[i] : Axes()) {
        rows.shapes.end()[padded - input.dim()] = -1 - *padding_->bucket_of(rows.length);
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

Tensor Model::joined(Batch requests, size_t input, int64_t length) const {
  const Tensor& first = requests[0]->tensors[input];
  const int64_t axis = joining_.input_axes()[input];
  const Axes padded = length ? padding_->input_axes[input] : Axes();
  Sizes sizes(first.sizes());
  sizes[axis] = 0;
  for (const Rows* rows : requests) {
    sizes[axis] += rows->count;
  }
  for (const int64_t dim : padded) {
    sizes[dim] = length;
  }
  Tensor whole = empty(sizes, first.type(), first.device());
  if (!padded.empty()) {
    fill(whole, padding_->value(input));
  }
  int64_t row = 0;
  for (const Rows* rows : requests) {
    const Tensor own = whole.narrow(axis, row, rows->count);
    copy(length ? padding_->part(own, padded, rows->length) : own, rows->tensors[input]);
    row += rows->count;
  }
  return whole;
}

// Made-up requests cannot show all that real ones do.
bool Model::passes_audit(const Rows& request, const TensorList& outputs) const {
  const uint64_t count = ++padded_batches_;
  const bool is_first = !is_audited_[*padding_->bucket_of(request.length)].exchange(true);
  if (!is_first && !std::has_single_bit(count) && count % kBatchesPerAudit != 0) {
    return true;
  }
  TensorList inputs;
  for (const Tensor& input : request.tensors) {
    inputs.push_back(clone(input));
  }
  const std::string fault = trials_->difference(whole_(std::move(inputs)), outputs);
  if (!fault.empty()) {
    const std::lock_guard lock(mutex_);
    pads_ = false;
    why_not_padded_ = str("Padding has stopped, and only equal lengths are joined: for a padded ",
                          "request of length ", request.length, ", ", fault, ".");
  }
  return fault.empty();
}

std::vector<TensorList> Model::answer(Batch requests) const {
  const Device device = requests[0]->tensors[0].device();
  std::vector<TensorList> results(requests.size());
  if (requests.size() == 1) {  // Its inputs are its own copies, and are not used again.
    for (const Tensor& output : whole_(requests[0]->tensors)) {
      results[0].push_back(moved_to(output, device));
    }
    return results;
  }
  const auto [shortest, longest] = std::ranges::minmax_element(requests, {}, &Rows::length);
  const int64_t length = (*shortest)->length < (*longest)->length ? (*longest)->length : 0;
  if (length && !(pads_ && padding_->bucket_of((*shortest)->length))) {
    return {};
  }
  TensorList inputs;
  while (inputs.size() < joining_.input_axes().size()) {
    inputs.push_back(joined(requests, inputs.size(), length));
  }
  std::vector<const TensorList*> parts;
  for (const Rows* rows : requests) {
    parts.push_back(&rows->tensors);
  }
  const std::optional<size_t> graph = joining_.graph_for(parts, inputs);
  if (!graph || (length && graph != joining_.usual())) {
    return {};
  }
  const TensorList outputs = runner_of(*graph)(std::move(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor output = viewable(moved_to(outputs[i], device));
    const int64_t axis = joining_.output_axes()[i];
    int64_t first = 0;
    for (size_t request = 0; request < requests.size(); ++request) {
      const Rows& rows = *requests[request];
      const Tensor own = output.narrow(axis, first, rows.count);
      results[request].push_back(
          clone(length ? padding_->part(own, padding_->output_axes[i], rows.length) : own));
      first += rows.count;
    }
  }
  if (length && !passes_audit(**shortest, results[shortest - requests.begin()])) {
    return {};
  }
  return results;
}

std::vector<TensorList> Model::run(Batch requests) const {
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
    results = answer(requests);
  } catch (...) {
    finish();
    throw;
  }
  finish();
  // Once an answer is freed, its memory must wait for what the caller's stream does with it.
  for (size_t i = 0; i < results.size(); ++i) {
    for (const Tensor& result : results[i]) {
      if (result.device().is_cuda()) {
        requests[i]->copies[0]->will_use(result);
      }
    }
  }
  return results;
}

}  // namespace fatwood::serving
