#pragma once

#include <memory>
#include <string>
#include <vector>

namespace at {
class Tensor;
}

namespace fatwood::comm {

enum class Reduction { kSum, kProduct, kMin, kMax, kMean };

// One rank's end of a group of GPUs.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Reduces `tensor` in place across all ranks, on the current stream.
  virtual void all_reduce(const at::Tensor& tensor, Reduction reduction) = 0;
};

// Makes communicators. This class is the default, which says that the build has no NCCL.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual bool has_nccl() const;

  // One rank makes the group's id, and hands it to the others.
  virtual std::string unique_id() const;

  // Blocks until every rank of the group has called it.
  virtual std::unique_ptr<Communicator> connect(const std::string& id, int rank, int world_size,
                                                int device) const;

  // Among the GPUs of this process, on their current streams. The tensors are contiguous, and each
  // is on a GPU of its own. The first is copied into the others.
  virtual void broadcast(const std::vector<at::Tensor>& tensors) const;

  // The same for their sum, which goes to a tensor on one of those GPUs.
  virtual void reduce(const std::vector<at::Tensor>& tensors, const at::Tensor& sum) const;

  // Whether `reduce` takes tensors of this one's type.
  virtual bool sums(const at::Tensor& tensor) const;
};

const Backend& backend();

// Safe to call from a static initialiser. `backend` must never be destroyed.
void register_backend(const Backend* backend);

}  // namespace fatwood::comm
