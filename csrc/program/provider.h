// A source of kernels beside the core's own. libfatwood.so has one, which is libtorch.
#pragma once

#include <functional>

#include "csrc/base/random.h"
#include "csrc/kernels/kernel.h"
#include "csrc/storage/json.h"

namespace fatwood::program {

struct Node;

// A call as a provider sees it. Its tensors may be in any form, and on any device.
class ProvidedCall : public kernels::Call {
 public:
  // Null if the run has no seed of its own.
  virtual Random* random() = 0;

  // For an op that has changed the shape of an argument.
  virtual void replace(const Tensor& argument, Tensor changed) = 0;

 protected:
  using Call::Call;
  ~ProvidedCall() = default;
};

// One node, ready for one device.
class ProvidedKernel {
 public:
  virtual ~ProvidedKernel() = default;

  // Whether it asks for its results' memory, which the plan then has room for.
  virtual bool makes_results() const = 0;

  virtual void run(ProvidedCall& call) const = 0;
};

// One node, checked against what the provider knows of its op.
class ProvidedNode {
 public:
  struct Use {
    Device device;
    bool has_backward;
    bool is_direct;
  };

  virtual ~ProvidedNode() = default;

  // Throws, naming the op, if the device cannot run it.
  virtual std::unique_ptr<ProvidedKernel> kernel_for(const Node& node, Use use) const = 0;
};

// An op that the provider has. It outlives its nodes.
class ProvidedOp {
 public:
  virtual ~ProvidedOp() = default;

  // For an Operator.
  virtual storage::Json describe() const = 0;

  // Arguments or results that the op does not have are a FormatError.
  virtual std::shared_ptr<const ProvidedNode> check(const Node& node) const = 0;
};

// Runs a function of tensors as a CUDA graph, one for each set of input shapes and strides. It is
// for one thread at a time. A replay's results are overwritten by the next.
class Replays {
 public:
  using Function = std::function<TensorList(std::span<const Tensor>)>;

  virtual ~Replays() = default;

  // The function must run with no seed of its own. `random` may be null.
  virtual TensorList run(std::span<const Tensor> inputs, Random* random,
                         const Function& function) = 0;
};

class Provider {
 public:
  // An unknown or a refused op is a FormatError.
  virtual std::shared_ptr<const ProvidedOp> find(const std::string& op) const = 0;

  virtual std::unique_ptr<Replays> make_replays(Device gpu) const = 0;

 protected:
  ~Provider() = default;
};

// Null in the core alone.
const Provider* provider();

// Before any graph is read. `provider` must never be destroyed.
void install_provider(const Provider* provider);

}  // namespace fatwood::program
