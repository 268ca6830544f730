#ifdef _WIN32

#include "csrc/system/pages.h"

#include <windows.h>

namespace fatwood::system {

// Windows counts all of them against its paging file, sparse or not.
void* map_zeros(size_t bytes, bool) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void* reserve(size_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_READWRITE); }
bool commit(void* pages, size_t bytes) {
  return VirtualAlloc(pages, bytes, MEM_COMMIT, PAGE_READWRITE);
}

void unmap(void* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

// It would have to give the pages up, and might not get them back.
bool zero_again(void*, size_t) { return false; }

void discard(void* pages, size_t bytes) { VirtualAlloc(pages, bytes, MEM_RESET, PAGE_READWRITE); }

// They need a privilege that ordinary users lack.
void prefer_huge_pages(const void*, size_t, bool) {}

// Unlocking pages that are not locked takes them out of the working set.
void drop_file_pages(const void* memory, size_t bytes) {
  VirtualUnlock(const_cast<void*>(memory), bytes);
}

}  // namespace fatwood::system

#endif
