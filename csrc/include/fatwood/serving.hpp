// Running programs, for C++. serving.h says what each function does, and docs/serving.md is the
// guide.

#pragma once

#include <string>
#include <utility>
#include <vector>

#include "fatwood/serving.h"
#include "fatwood/tensor.hpp"

namespace fatwood {

using Named = std::vector<std::pair<std::string, TensorView>>;

namespace detail {

// Inputs as the C API takes them.
struct Inputs {
  explicit Inputs(const std::vector<TensorView>& views) : tensors(raw(views)) {}

  explicit Inputs(const Named& named) {
    for (const auto& [name, view] : named) {
      names.push_back(name.c_str());
      tensors.push_back(view.raw());
    }
  }

  const char* const* names_or_null() const { return names.empty() ? nullptr : names.data(); }

  std::vector<const char*> names;
  std::vector<fatwood_tensor> tensors;
};

}  // namespace detail

// `dl_tensor` is a DLTensor, which must outlive the view.
template <typename DLTensor>
TensorView from_dlpack(const DLTensor& dl_tensor) {
  static_assert(sizeof dl_tensor.byte_offset, "Give a DLTensor.");
  return detail::get<fatwood_tensor>(fatwood_tensor_from_dlpack, &dl_tensor);
}

struct Port {
  std::string name;
  fatwood_type type;
  std::vector<int64_t> shape;      // -1 where a size varies.
  std::vector<std::string> sizes;  // The same as text.
};

// One result, in the memory that the program wrote it to. It keeps that alive.
class Output {
 public:
  Output(std::shared_ptr<fatwood_outputs> owner, size_t index, const fatwood_tensor& raw)
      : owner_(std::move(owner)), index_(index), raw_(raw) {}

  fatwood_type type() const { return static_cast<fatwood_type>(raw_.type); }
  std::vector<int64_t> shape() const { return {raw_.shape, raw_.shape + raw_.rank}; }
  size_t size() const { return detail::count_elements(shape()); }
  bool on_device() const { return raw_.on_device; }

  template <typename T>
  const T* data() const {
    return detail::checked_data<T>(raw_.data, type());
  }

  const void* bytes() const { return raw_.data; }

  // The caller owns the result, and calls its deleter.
  DLManagedTensorVersioned* to_dlpack() const {
    return detail::get<DLManagedTensorVersioned*>(fatwood_outputs_to_dlpack, owner_.get(), index_);
  }

  operator TensorView() const { return raw_; }

 private:
  std::shared_ptr<fatwood_outputs> owner_;
  size_t index_;
  fatwood_tensor raw_;
};

class Outputs {
 public:
  explicit Outputs(fatwood_outputs* handle) : handle_(handle, fatwood_outputs_free) {
    size_ = detail::get<size_t>(fatwood_outputs_tensors, handle, &tensors_);
  }

  size_t size() const { return size_; }

  Output operator[](size_t index) const {
    if (index >= size_) {
      throw Error(FATWOOD_INVALID_ARGUMENT, "The program has fewer outputs. See size().");
    }
    return {handle_, index, tensors_[index]};
  }

  Output operator[](const std::string& name) const {
    return (*this)[detail::get<size_t>(fatwood_outputs_find, handle_.get(), name.c_str())];
  }

 private:
  std::shared_ptr<fatwood_outputs> handle_;
  const fatwood_tensor* tensors_ = nullptr;
  size_t size_ = 0;
};

// Threads may run it at once, and share its weights.
class Program {
 public:
  explicit Program(const std::string& path, const std::string& device = "cpu")
      : Program(detail::get<fatwood_program*>(fatwood_program_load, path.c_str(), device.c_str())) {
  }

  static Program from_buffer(const void* data, size_t size, const std::string& device = "cpu") {
    return Program(
        detail::get<fatwood_program*>(fatwood_program_load_buffer, data, size, device.c_str()));
  }

  // The same program with buffers of its own, as they were at the load.
  Program session() const {
    return Program(detail::get<fatwood_program*>(fatwood_program_session, get()));
  }
  Program copy() const {
    return Program(detail::get<fatwood_program*>(fatwood_program_copy, get()));
  }
  Program with_adapter(const std::string& path) const {
    return Program(
        detail::get<fatwood_program*>(fatwood_program_with_adapter, get(), path.c_str()));
  }
  Program entry(const std::string& name) const {
    return Program(detail::get<fatwood_program*>(fatwood_program_entry, get(), name.c_str()));
  }

  void reset() const { detail::check(fatwood_program_reset(get())); }
  void save_session(const std::string& path) const {
    detail::check(fatwood_program_save_session(get(), path.c_str()));
  }
  void load_session(const std::string& path) const {
    detail::check(fatwood_program_load_session(get(), path.c_str()));
  }

  std::vector<Port> inputs() const { return ports(fatwood_program_inputs); }
  std::vector<Port> outputs() const { return ports(fatwood_program_outputs); }

  Outputs run(const TensorView& input) const { return run(std::vector<TensorView>{input}); }
  Outputs run(const std::vector<TensorView>& inputs) const { return call(detail::Inputs(inputs)); }
  Outputs run_named(const Named& inputs) const { return call(detail::Inputs(inputs)); }

  const fatwood_program* get() const { return handle_.get(); }

 private:
  explicit Program(fatwood_program* handle) : handle_(handle) {}

  template <typename Function>
  std::vector<Port> ports(Function function) const {
    const fatwood_port* port = nullptr;
    std::vector<Port> all(detail::get<size_t>(function, get(), &port));
    for (Port& each : all) {
      each = {port->name,
              static_cast<fatwood_type>(port->type),
              {port->shape, port->shape + port->rank},
              {port->sizes, port->sizes + port->rank}};
      ++port;
    }
    return all;
  }

  Outputs call(const detail::Inputs& given) const {
    return Outputs(detail::get<fatwood_outputs*>(fatwood_program_run, get(), given.names_or_null(),
                                                 given.tensors.data(), given.tensors.size()));
  }

  detail::Handle<fatwood_program, fatwood_program_free> handle_;
};

// Destroying it cancels it, if it still waits.
class Request {
 public:
  explicit Request(fatwood_request* handle) : handle_(handle) {}

  Outputs wait() const {
    return Outputs(detail::get<fatwood_outputs*>(fatwood_request_wait, handle_.get()));
  }
  bool is_done() const { return detail::get<int>(fatwood_request_is_done, handle_.get()); }
  bool cancel() { return detail::get<int>(fatwood_request_cancel, handle_.get()); }

 private:
  detail::Handle<fatwood_request, fatwood_request_free> handle_;
};

struct Padding {
  std::vector<int64_t> length_buckets = {};
  std::string mask = {};
  std::vector<fatwood_pad_value> pad_values = {};
};

class Batcher {
 public:
  Batcher(const Program& program, int64_t max_batch_size, double max_delay_ms,
          int64_t max_queue_size = 1024, int64_t workers = 0, const Padding& padding = {}) {
    const fatwood_batcher_options options{sizeof options,
                                          max_batch_size,
                                          max_delay_ms,
                                          max_queue_size,
                                          workers,
                                          padding.length_buckets.data(),
                                          padding.length_buckets.size(),
                                          padding.mask.c_str(),
                                          padding.pad_values.data(),
                                          padding.pad_values.size()};
    handle_.reset(detail::get<fatwood_batcher*>(fatwood_batcher_create, program.get(), &options));
  }

  Request submit(const TensorView& input, double timeout_ms = -1) {
    return submit(std::vector<TensorView>{input}, timeout_ms);
  }
  Request submit(const std::vector<TensorView>& inputs, double timeout_ms = -1) {
    return call(detail::Inputs(inputs), timeout_ms);
  }
  Request submit_named(const Named& inputs, double timeout_ms = -1) {
    return call(detail::Inputs(inputs), timeout_ms);
  }

  void swap(const Program& program) {
    detail::check(fatwood_batcher_swap(handle_.get(), program.get()));
  }
  void close() { detail::check(fatwood_batcher_close(handle_.get())); }

  // Empty if requests are joined.
  std::string why_not_joined() const {
    return detail::get<const char*>(fatwood_batcher_why_not_joined, handle_.get());
  }

  fatwood_batcher_statistics statistics() const {
    fatwood_batcher_statistics result{};
    result.size = sizeof result;
    detail::check(fatwood_batcher_get_statistics(handle_.get(), &result));
    return result;
  }

 private:
  Request call(const detail::Inputs& given, double timeout_ms) {
    return Request(detail::get<fatwood_request*>(fatwood_batcher_submit, handle_.get(),
                                                 given.names_or_null(), given.tensors.data(),
                                                 given.tensors.size(), timeout_ms));
  }

  detail::Handle<fatwood_batcher, fatwood_batcher_free> handle_;
};

}  // namespace fatwood
