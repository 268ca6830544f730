// Transports for GPUs that belong to no job, and so have no process group. The CUDA library has
// them if it is built with NCCL. They reduce and broadcast, on the current stream.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace at {
class Tensor;
}

namespace fatwood::comm {

class Transport;
struct Call;

class Nccl {
 public:
  virtual ~Nccl() = default;

  // One rank makes the group's id, and hands it to the others.
  virtual std::string unique_id() const = 0;

  // Blocks until every rank of the group has called it.
  virtual std::unique_ptr<Transport> connect(const std::string& id, int rank, int world_size,
                                             int device) const = 0;

  // Makes one collective among GPUs of this process. Each call's tensors are on a GPU of its own.
  virtual void run_together(const std::vector<Call>& calls) const = 0;

  virtual bool reduces(const at::Tensor& tensor) const = 0;
};

bool has_nccl();

// Without it, this says which build has it.
const Nccl& nccl();

// Safe to call from a static initialiser. `nccl` must never be destroyed.
void register_nccl(const Nccl* nccl);

}  // namespace fatwood::comm
