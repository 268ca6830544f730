#include "csrc/kernels/products/blocks.h"

#include <hwy/base.h>

#include <new>

#include "csrc/base/host.h"
#include "csrc/system/pages.h"

namespace fatwood::kernels {
namespace {

// Pages that are never used cost nothing. The sanitizer sees overruns only between allocations.
constexpr int64_t kKept = HWY_IS_ASAN ? 0 : 1 << 23;
constexpr std::align_val_t kAligned{Host::kAlignment};

float* allocate(int64_t count) {
  return static_cast<float*>(::operator new(bytes_for({count}, Type::kFloat32), kAligned));
}

struct Stack {
  ~Stack() {
    if (data) {
      system::unmap(data, kKept * sizeof(float));
    }
  }

  // Whether that many more floats are there.
  bool has_room(int64_t count) {
    if (data && count > ready - used && count <= kKept - used &&
        system::commit(data, (used + count) * sizeof(float))) {
      ready = used + count;
    }
    return data && count <= ready - used;
  }

  float* data = kKept ? static_cast<float*>(system::reserve(kKept * sizeof(float))) : nullptr;
  int64_t used = 0, ready = 0;
};

Stack& stack() {
  thread_local Stack own;
  return own;
}

}  // namespace

Scratch::Scratch(int64_t count) : count_(round_up(count, Host::kAlignment / sizeof(float))) {
  Stack& kept = stack();
  is_kept_ = kept.has_room(count_);
  if (is_kept_) {
    data_ = kept.data + kept.used;
    kept.used += count_;
  } else {
    data_ = allocate(count_);
    system::prefer_huge_pages(data_, count_ * sizeof(float));
  }
}

Scratch::~Scratch() {
  if (is_kept_) {
    stack().used -= count_;
  } else {
    ::operator delete(data_, kAligned);
  }
}

}  // namespace fatwood::kernels
