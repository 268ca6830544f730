#include "csrc/program/provider.h"

#include <atomic>

namespace fatwood::program {
namespace {

constinit std::atomic<const Provider*> installed = nullptr;

}  // namespace

const Provider* provider() { return installed; }

void install_provider(const Provider* provider) { installed = provider; }

}  // namespace fatwood::program
