#ifndef _WIN32

#include "csrc/system/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace fatwood::system {
namespace {

void advise(const void* memory, size_t bytes, uintptr_t page, int advice) {
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t begin = (start + page - 1) / page * page, end = (start + bytes) / page * page;
  if (begin < end) {
    madvise(reinterpret_cast<void*>(begin), end - begin, advice);
  }
}

}  // namespace

void* map_zeros(size_t bytes, bool is_sparse) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (is_sparse ? MAP_NORESERVE : 0);
  void* const pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

void* reserve(size_t bytes) { return map_zeros(bytes); }
bool commit(void*, size_t) { return true; }

void unmap(void* pages, size_t bytes) { munmap(pages, bytes); }

bool zero_again([[maybe_unused]] void* pages, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  return madvise(pages, bytes, MADV_DONTNEED) == 0;
#else
  return false;  // Elsewhere that advice keeps the contents.
#endif
}

void discard(void* pages, size_t bytes) { madvise(pages, bytes, MADV_DONTNEED); }

void prefer_huge_pages([[maybe_unused]] const void* memory, [[maybe_unused]] size_t bytes,
                       [[maybe_unused]] bool is_preferred) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  is_preferred ? advise(memory, bytes, kHugePage, MADV_HUGEPAGE)
               : advise(memory, bytes, sysconf(_SC_PAGESIZE), MADV_NOHUGEPAGE);
#endif
}

void drop_file_pages(const void* memory, size_t bytes) {
  advise(memory, bytes, sysconf(_SC_PAGESIZE), MADV_DONTNEED);
}

}  // namespace fatwood::system

#endif
