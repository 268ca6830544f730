// Each task owns a rectangle of the result. It packs one block of `b` at a time into the L2 cache,
// and keeps its sums in float32 until the last.
#include "csrc/kernels/products/bfloat16/gemm.h"

#include <algorithm>

#include "csrc/base/threads.h"
#include "csrc/kernels/products/bfloat16/pairs.h"
#include "csrc/kernels/products/blocks.h"

namespace fatwood::kernels {
namespace {

using pairs::kPanel, pairs::kStrip;

// A strip of this depth stays in the L1 cache, and a block of so many elements in L2.
constexpr int64_t kDepth = 1024, kBlockElements = 256 * 768;

// The most rows in a task, the fewest that repay its packing, and those that it takes at once.
constexpr int64_t kMostRows = 768, kFewestRows = 128, kTurnRows = 128;

// Multiplications that are worth a task, and the most tasks that it cuts for each thread.
constexpr int64_t kTaskWork = 1'000'000, kTasksOfThread = 4;

int64_t depth_of(int64_t k) { return even_step(k, kDepth, 2); }

template <typename Out>
void multiply_part(const ProductOf<BFloat16, Out>& p, int64_t top, int64_t rows, int64_t left,
                   int64_t columns) {
  constexpr bool kRounds = !std::is_same_v<Out, float>;
  const int64_t depth = depth_of(p.k), width = packed_width(columns);
  const bool has_strips = p.a.column_stride != 1;
  const Scratch panels(p.packed ? 0 : depth / 2 * width);
  const Scratch strips(has_strips ? depth / 2 * kTurnRows : 0);
  const Scratch own(kRounds && depth < p.k ? rows * width : 0);
  // An epilogue finds a short turn's rows in the L1 cache.
  const int64_t turn = has_strips ? kTurnRows : round_up(pieces_of(4096, columns), kStrip);
  for (int64_t k = 0; k < p.k; k += depth) {
    const int64_t steps = std::min(depth, p.k - k), height = pieces_of(p.packed ? p.k : steps, 2);
    const bool is_last = k + steps == p.k;
    if (!p.packed) {
      pairs::pack_panels(p.b.from(k, left), steps, columns, panels.data());
    }
    for (int64_t row = 0; row < rows; row += turn) {
      const int64_t count = std::min(turn, rows - row);
      Out* const out = p.out + (top + row) * p.out_stride + left;
      float* const sums = kRounds ? own.data() + row * width : reinterpret_cast<float*>(out);
      const Matrix so_far{sums, kRounds ? width : p.out_stride, 1};
      pairs::Block block{p.a.from(top + row, k),
                         has_strips,
                         p.packed ? p.packed + left * height + k / 2 * kPanel : panels.data(),
                         height,
                         k > 0 || p.adds ? so_far : Matrix{p.bias ? p.bias + left : nullptr, 0, 1},
                         is_last ? static_cast<void*>(out) : sums,
                         is_last && kRounds,
                         is_last ? p.out_stride : so_far.row_stride,
                         count,
                         columns,
                         steps};
      if (has_strips) {
        pairs::pack_strips(block.a, count, steps, strips.data());
        block.a.data = reinterpret_cast<const BFloat16*>(strips.data());
      }
      pairs::multiply_block(block);
      hand_over(is_last ? p.epilogue : nullptr, out, count, columns, p.out_stride);
    }
  }
}

template <typename Out>
void multiply_whole(const ProductOf<BFloat16, Out>& p) {
  if (p.m == 0 || p.n == 0) {
    return;
  }
  if (p.k == 0) {
    for (int64_t i = 0; !p.adds && i < p.m; ++i) {
      for (int64_t j = 0; j < p.n; ++j) {
        p.out[i * p.out_stride + j] = Out(p.bias ? p.bias[j] : 0);
      }
    }
    return hand_over(p.epilogue, p.out, p.m, p.n, p.out_stride);
  }
  const int64_t threads = in_parallel_region() ? 1 : thread_count();
  const double work = static_cast<double>(std::max(p.m, kStrip)) * p.n * std::max<int64_t>(p.k, 64);
  const auto wanted = static_cast<int64_t>(
      std::min<double>(work / kTaskWork, threads == 1 ? 1 : kTasksOfThread * threads));
  int64_t down = pieces_of(p.m, kMostRows);
  int64_t columns = even_step(p.n, std::min<int64_t>(kBlockElements / depth_of(p.k), 1024), kPanel);
  while (down * pieces_of(p.n, columns) < wanted) {
    const bool has_idle = down * pieces_of(p.n, columns) < threads;
    if (p.m >= 2 * down * kFewestRows && p.m / down > columns) {
      down *= 2;
    } else if (columns > (has_idle ? 1 : 2) * kPanel) {
      columns = even_step(p.n, columns - kPanel, kPanel);
    } else if (has_idle && p.m >= 2 * down * kStrip) {
      down *= 2;
    } else {
      break;
    }
  }
  const int64_t rows = round_up(pieces_of(p.m, down), kStrip), across = pieces_of(p.n, columns);
  const int64_t tasks = pieces_of(p.m, rows) * across;
  share(tasks, wanted > 1 ? 1 : tasks, [&](int64_t task) {
    const int64_t top = task / across * rows, left = task % across * columns;
    multiply_part(p, top, std::min(rows, p.m - top), left, std::min(columns, p.n - left));
  });
}

}  // namespace

void pack(const ProductOf<BFloat16>& p, float* to) { pairs::pack_panels(p.b, p.k, p.n, to); }
void multiply(const ProductOf<BFloat16>& p) { multiply_whole(p); }
void multiply(const ProductOf<BFloat16, float>& p) { multiply_whole(p); }

}  // namespace fatwood::kernels
