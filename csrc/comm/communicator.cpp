#include "csrc/comm/communicator.h"

#include <atomic>

#include "csrc/build/missing.h"

namespace fatwood::comm {
namespace {

std::atomic<const Backend*> registered{nullptr};

[[noreturn]] void fail() { throw NotBuiltError("A communicator", "NCCL", "nccl"); }

}  // namespace

bool Backend::has_nccl() const { return false; }

std::string Backend::unique_id() const { fail(); }

std::unique_ptr<Communicator> Backend::connect(const std::string& /*id*/, int /*rank*/,
                                               int /*world_size*/, int /*device*/) const {
  fail();
}

void Backend::broadcast(const std::vector<at::Tensor>& /*tensors*/) const { fail(); }

void Backend::reduce(const std::vector<at::Tensor>& /*tensors*/, const at::Tensor& /*sum*/) const {
  fail();
}

bool Backend::sums(const at::Tensor& /*tensor*/) const { return false; }

const Backend& backend() {
  static const Backend without_nccl;
  const Backend* found = registered.load();
  return found ? *found : without_nccl;
}

void register_backend(const Backend* backend) { registered.store(backend); }

}  // namespace fatwood::comm
