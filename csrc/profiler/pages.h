#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "csrc/system/pages.h"

namespace fatwood::profiler {

// A fixed array that starts as zeros, and takes memory only where it has been written.
template <typename T>
class Pages {
 public:
  // Page faults would double the cost of filling an array in order. So past the start of such an
  // array, where a thread with little to record never gets, one fault maps a huge page.
  explicit Pages(size_t size, bool filled_in_order = false)
      : bytes_(size * sizeof(T) + kHugePage),
        mapping_(static_cast<char*>(system::map_zeros(bytes_, true))) {
    if (!mapping_) {
      throw std::bad_alloc();
    }
    char* const start = mapping_ + -reinterpret_cast<uintptr_t>(mapping_ + kSmallPart) % kHugePage;
    items_ = reinterpret_cast<T*>(start);
    system::prefer_huge_pages(mapping_, bytes_, false);
    if (filled_in_order && size * sizeof(T) > kSmallPart) {
      system::prefer_huge_pages(start + kSmallPart, size * sizeof(T) - kSmallPart);
    }
  }
  ~Pages() { system::unmap(mapping_, bytes_); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  T& operator[](size_t index) const { return items_[index]; }

  // Gives the memory back. The addresses stay valid, for a thread that is still writing.
  void discard() { system::discard(mapping_, bytes_); }

 private:
  static constexpr size_t kHugePage = 2 << 20, kSmallPart = 128 << 10;

  size_t bytes_;
  char* mapping_;
  T* items_;
};

}  // namespace fatwood::profiler
