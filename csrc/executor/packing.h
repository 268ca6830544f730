// Gives offsets to blocks of memory, so that those which are in use at once do not overlap.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fatwood::executor {

struct Block {
  size_t first, last;  // It is in use at both times, and between them.
  size_t bytes;
};

struct Packing {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

// Both take blocks in the order of their starts. This one places each as its time comes.
Packing pack_in_order(std::span<const Block> blocks);

// Where that leaves many bytes unused, this tries other orders, which takes milliseconds.
Packing pack_tightly(std::span<const Block> blocks);

}  // namespace fatwood::executor
