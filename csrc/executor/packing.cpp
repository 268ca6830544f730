#include "csrc/executor/packing.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace fatwood::executor {
namespace {

// The other orders take quadratic time, and are tried for each new set of sizes.
constexpr size_t kMostBlocks = 8192;
constexpr size_t kLeastWaste = 1 << 20;

using Key = double (*)(const Block&);

// Hands out ranges of an arena that grows at its end: always the smallest gap that fits.
class Ranges {
 public:
  size_t take(size_t bytes) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    if (gap == by_size_.end()) {
      const bool extends = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_;
      const size_t offset = extends ? gaps_.rbegin()->first : end_;
      if (extends) {
        erase(offset);
      }
      end_ = offset + bytes;
      return offset;
    }
    const auto [size, offset] = *gap;
    erase(offset);
    insert(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (gaps_.contains(offset + bytes)) {
      bytes += erase(offset + bytes);
    }
    if (const auto next = gaps_.lower_bound(offset);
        next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      offset = std::prev(next)->first;
      bytes += erase(offset);
    }
    insert(offset, bytes);
  }

  size_t end() const { return end_; }

 private:
  void insert(size_t offset, size_t bytes) {
    if (bytes) {
      gaps_[offset] = bytes;
      by_size_.emplace(bytes, offset);
    }
  }

  size_t erase(size_t offset) {
    const size_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> gaps_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

std::vector<size_t> ordered_by(std::span<const Block> blocks, Key key) {
  std::vector<std::pair<double, size_t>> keyed;
  for (const Block& block : blocks) {
    keyed.emplace_back(key(block), keyed.size());
  }
  std::ranges::sort(keyed);
  std::vector<size_t> order;
  for (const auto& [_, index] : keyed) {
    order.push_back(index);
  }
  return order;
}

// Calls `start(index)` and `end(index)` in the order of time. The last blocks do not end.
template <typename Start, typename End>
void sweep(std::span<const Block> blocks, Start start, End end) {
  const auto by_end = ordered_by(blocks, [](const Block& block) -> double { return block.last; });
  auto ending = by_end.begin();
  for (size_t index = 0; index < blocks.size(); ++index) {
    for (; blocks[*ending].last < blocks[index].first; ++ending) {
      end(*ending);
    }
    start(index);
  }
}

// No packing is smaller.
size_t most_in_use(std::span<const Block> blocks) {
  size_t used = 0, most = 0;
  sweep(
      blocks, [&](size_t index) { most = std::max(most, used += blocks[index].bytes); },
      [&](size_t index) { used -= blocks[index].bytes; });
  return most;
}

// Each block in turn gets the lowest offset that is free for all its time.
Packing pack_by(std::span<const Block> blocks, Key key) {
  struct Placed {
    size_t offset;
    Block block;
  };
  std::vector<Placed> placed;  // The lowest comes first.
  Packing packing{std::vector<size_t>(blocks.size())};
  for (const size_t index : ordered_by(blocks, key)) {
    const Block& block = blocks[index];
    size_t offset = 0;
    for (const Placed& other : placed) {
      if (other.offset >= offset + block.bytes) {
        break;
      }
      if (other.block.first <= block.last && block.first <= other.block.last) {
        offset = std::max(offset, other.offset + other.block.bytes);
      }
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::offset), {offset, block});
    packing.offsets[index] = offset;
    packing.bytes = std::max(packing.bytes, offset + block.bytes);
  }
  return packing;
}

// The largest first, the last to end first, and the first to start first.
constexpr Key kOrders[] = {
    [](const Block& block) { return -static_cast<double>(block.bytes); },
    [](const Block& block) { return -static_cast<double>(block.last); },
    [](const Block& block) { return static_cast<double>(block.first); },
};

}  // namespace

Packing pack_in_order(std::span<const Block> blocks) {
  Packing packing{std::vector<size_t>(blocks.size())};
  Ranges ranges;
  sweep(
      blocks, [&](size_t index) { packing.offsets[index] = ranges.take(blocks[index].bytes); },
      [&](size_t index) { ranges.give_back(packing.offsets[index], blocks[index].bytes); });
  packing.bytes = ranges.end();
  return packing;
}

Packing pack_tightly(std::span<const Block> blocks) {
  Packing best = pack_in_order(blocks);
  const size_t least = most_in_use(blocks);
  for (const Key order : kOrders) {
    if (blocks.size() <= kMostBlocks && best.bytes - least > std::max(kLeastWaste, least / 100)) {
      if (Packing other = pack_by(blocks, order); other.bytes < best.bytes) {
        best = std::move(other);
      }
    }
  }
  return best;
}

}  // namespace fatwood::executor
