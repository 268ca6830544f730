// The handles of fatwood/serving.h that its source files share.
#pragma once

#include <deque>

#include "csrc/executor/session.h"
#include "csrc/program/signature.h"
#include "fatwood/serving.h"

namespace fatwood::api {

// A program's signature, in the C API's terms too.
class Ports {
 public:
  Ports(const program::Stored& stored, Device device);
  Ports(const Ports&) = delete;

  // Views the caller's tensors, in the program's order.
  TensorList borrow(const char* const* names, const fatwood_tensor* tensors, size_t count) const;

  const program::Signature signature;
  const Device device;
  std::vector<fatwood_port> inputs, outputs;

 private:
  std::vector<fatwood_port> convert(const std::vector<program::Port>& ports);

  std::deque<std::vector<int64_t>> shapes_;
  std::deque<std::vector<const char*>> sizes_;
};

}  // namespace fatwood::api

struct fatwood_program {
  std::shared_ptr<fatwood::executor::Session> session;
  std::shared_ptr<const fatwood::api::Ports> ports;
};

struct fatwood_outputs {
  fatwood_outputs(fatwood::TensorList results, std::shared_ptr<const fatwood::api::Ports> ports);

  fatwood::TensorList tensors;
  std::vector<fatwood_tensor> views;
  std::shared_ptr<const fatwood::api::Ports> ports;
};
