// A convolution's input as a matrix, with a row for each tap of each channel, and a column for each
// place of the output in each image. Only a block of it exists at a time.
#pragma once

#include <span>
#include <vector>

#include "csrc/kernels/spatial/geometry.h"

namespace fatwood::kernels {

// Lanes of one register of the matrix, which lie evenly spaced in a channel of the input.
struct Run {
  int64_t from;  // Where lane 0 would lie.
  int64_t to;
  uint64_t lanes;  // A bit for each.
};

// Copies the same runs from several channels.
struct Gather {
  std::span<const Run> firsts;  // One for each register. Its other lanes become 0.
  std::span<const Run> others;  // These fill some of those.
  int64_t step;                 // From one lane to the next.
  int64_t channels, from_stride, to_stride;
  std::span<const float> input;  // All that may be read.
  int64_t from;
  float* to;
};

void gather(const Gather& job);

class Patches {
 public:
  Patches(const Convolution& convolution, const float* input);

  // Chooses the block's columns, and where its rows and panels will lie.
  void select(int64_t first, int64_t count, int64_t row_stride, int64_t panel_stride);

  // Writes its rows for some channels, counted through all groups, in whole registers.
  void write(int64_t channel, int64_t channels, float* to) const;

 private:
  struct Range {
    int64_t begin, end;
  };

  std::array<Axis, 3> axes_;
  int64_t plane_, image_, taps_, row_stride_ = 0;
  std::span<const float> input_;
  std::vector<Range> inside_;  // For each tap of the last axis: the places that see no padding.
  std::vector<Run> firsts_, others_;
};

}  // namespace fatwood::kernels
