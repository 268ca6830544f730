#include "csrc/comm/nccl.h"

#include <atomic>

#include "csrc/build/missing.h"

namespace fatwood::comm {
namespace {

std::atomic<const Nccl*> registered{nullptr};

}  // namespace

bool has_nccl() { return registered.load() != nullptr; }

const Nccl& nccl() {
  if (!has_nccl()) {
    throw NotBuiltError("A communicator", "NCCL", "nccl");
  }
  return *registered.load();
}

void register_nccl(const Nccl* nccl) { registered.store(nccl); }

}  // namespace fatwood::comm
