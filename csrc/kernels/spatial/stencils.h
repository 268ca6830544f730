// Filters over one plane, which is first copied among zeros so that no loop has a border.
#pragma once

#include <cstdint>
#include <vector>

namespace fatwood::kernels {

inline constexpr int64_t kBandRows = 7;  // The planes of most networks are multiples of it.

// How a plane lies in scratch memory. With a stride of 2, its even and odd rows or columns are
// separate phases, so that every stencil has a stride of 1.
struct Staging {
  int64_t height, width;  // Of the plane.
  int64_t stride_y, stride_x;
  int64_t top, left;  // The zeros before it.
  int64_t pitch, phase_size;

  int64_t size() const { return stride_y * stride_x * phase_size; }

  // `y` and `x` count the zeros too.
  int64_t offset(int64_t y, int64_t x) const {
    return row_offset(y) + (x & (stride_x - 1)) * phase_size + (x >> (stride_x - 1));
  }

  int64_t row_offset(int64_t y) const {
    return (y & (stride_y - 1)) * stride_x * phase_size + (y >> (stride_y - 1)) * pitch;
  }
};

// Taps that lie one below another, and so share their loads.
struct Stack {
  int64_t offset;
  int64_t height;  // 1, 2, 3 or 5.
  int64_t tap, tap_step;
};

// It reads whole bands of rows, and whole registers.
struct Stencil {
  std::vector<Stack> stacks;
  int64_t rows, width, pitch;
  int64_t fetched;  // The floats of the next plane, for each register of a band.
  bool is_line;     // The plane has one row, whose registers stand for rows here.
};

// The zeros around it must be there already. Nothing from `end` on is read.
void stage(const Staging& staging, const float* plane, const float* end, float* staged);

// The way back, with no zeros. It may write past the plane, but not from `end` on.
void unstage(const Staging& staging, const float* staged, float* plane, const float* end);

// Both of these fetch the plane at `next` as they go, so that memory and arithmetic overlap.

// It may write up to a register past the last row.
void apply(const Stencil& stencil, const float* staged, const float* weights, float bias,
           float* out, int64_t out_pitch, const float* next);

// Adds the gradient of each tap to its register of `sums`. `gradient` has `count` floats.
void correlate(const Stencil& stencil, const float* staged, const float* gradient, int64_t count,
               const float* end, float* sums, const float* next);

}  // namespace fatwood::kernels
