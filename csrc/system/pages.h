// Memory in whole pages.
#pragma once

#include <cstddef>

namespace fatwood::system {

// Zeros that take no memory until they are written to, or null. Those that are `sparse` may be more
// than the machine has.
void* map_zeros(size_t bytes, bool is_sparse = false);
void unmap(void* pages, size_t bytes);

// Addresses, or null. Only the first bytes, which `commit` has said yes to, may be used. `unmap`
// frees them.
void* reserve(size_t bytes);
bool commit(void* pages, size_t bytes);

// For the result of map_zeros. Makes it as it was at first, or returns false and changes nothing.
bool zero_again(void* pages, size_t bytes);

// The same, for contents that no longer matter. Another thread may still be writing to them.
void discard(void* pages, size_t bytes);

// The rest is advice, about the whole pages within a range.

// Faulting in small pages takes longer than any simple pass over them. It is only advice.
void prefer_huge_pages(const void* memory, size_t bytes, bool is_preferred = true);

// For a mapped file that has not been written to. They are read again if they are used.
void drop_file_pages(const void* memory, size_t bytes);

}  // namespace fatwood::system
