#include "csrc/kernels/quantized/products.h"

#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/tiles.h"
#include "csrc/kernels/quantized/dots.h"
#include "csrc/kernels/rows.h"

namespace fatwood::kernels::quantized {
namespace {

constexpr int64_t kBlockRows = 16 * kStrip;  // Their runs stay in the L2 cache.
constexpr int64_t kBlockPanels = 4;          // The fewest in a task, if there are enough.
constexpr int64_t kTasksOfThread = 8;
constexpr int64_t kLeastTask = 1 << 17;  // Multiplications, of which a weight costs at least two.

int64_t threads_at_hand() { return in_parallel_region() ? 1 : thread_count(); }

class Runs {
 public:
  Runs(int64_t rows, const Weight& weight)
      : each_(weight.runs()),
        memory_(round_up(rows, kStrip) * each_ * (sizeof(Run) / sizeof(float))) {}

  Run* of(int64_t row) const {
    return reinterpret_cast<Run*>(memory_.data()) + first_run_of(row, each_);
  }

 private:
  int64_t each_;
  Scratch memory_;
};

// `all` is for the whole result, and the first panel.
void share_dots(const Dots& all, const Epilogue* epilogue) {
  const Weight& weight = all.weight;
  const int64_t threads = threads_at_hand(), panels = weight.panels();
  const double work = (all.rows + 1.0) * weight.rows * weight.columns;
  const auto wanted = static_cast<int64_t>(
      threads == 1 ? 1 : std::clamp<double>(work / kLeastTask, 1, kTasksOfThread * threads));
  // An epilogue is slow on short rows, so tasks keep many columns, and take fewer rows.
  const int64_t widest = std::max<int64_t>(panels / (all.rows > 1 ? kBlockPanels : 1), 1);
  const int64_t parts = std::max(pieces_of(all.rows, kBlockRows),
                                 std::min(pieces_of(wanted, widest), all.rows / (4 * kStrip)));
  const int64_t rows = round_up(pieces_of(all.rows, parts), kStrip),
                down = pieces_of(all.rows, rows);
  const int64_t least = pieces_of(threads, down),
                most = std::max(widest / least, int64_t{1}) * least;
  const int64_t across =
      wanted == 1 ? 1 : std::min({round_up(pieces_of(wanted, down), least), most, panels});
  share(down * across, [&](int64_t task) {
    const int64_t row = task / across * rows, part = task % across;
    const int64_t begin = panels * part / across, end = panels * (part + 1) / across;
    float* const out = static_cast<float*>(all.out) + row * all.out_stride;
    Dots dots = all;
    dots.runs += first_run_of(row, weight.runs());
    dots.rows = std::min(rows, all.rows - row), dots.out = out;
    const int64_t step = 2 * kBlockPanels * (kBlockRows / dots.rows);
    for (int64_t first = begin; first < end; first += step) {
      for (dots.panel = first; dots.panel < std::min(first + step, end); ++dots.panel) {
        multiply_panel(dots);
      }
      hand_over(epilogue, out + first * kPanel, dots.rows,
                std::min(dots.panel * kPanel, weight.rows) - first * kPanel, all.out_stride);
    }
  });
}

// The width of the tasks with which the threads end soonest. Each reads all the input again.
int64_t task_width(int64_t columns) {
  const auto time = [=](int64_t width) {
    return pieces_of(pieces_of(columns, width), threads_at_hand()) * (width + 16);
  };
  int64_t best = kBlockColumns;
  for (int64_t width = best - kPanel; width > 0; width -= kPanel) {
    best = time(width) < time(best) ? width : best;
  }
  return best;
}

// One block of the weight at a time becomes floats, while it is in the cache.
void multiply_restored(const Floats& o, const Weight& weight, const float* bias, bool is_back) {
  const int64_t n = is_back ? weight.columns : weight.rows;
  const int64_t k = is_back ? weight.rows : weight.columns;
  const int64_t width = task_width(n), depth = even_step(k, kBlockDepth, kRun);
  share(pieces_of(n, width), [&](int64_t task) {
    const int64_t column = task * width, columns = std::min(width, n - column);
    const int64_t pitch = (is_back ? depth : width) + 16;
    const Scratch block((is_back ? width : depth) * pitch);
    for (int64_t first = 0; first < k; first += depth) {
      const int64_t steps = std::min(depth, k - first);
      const auto [top, rows, left, length] = is_back ? std::array{first, steps, column, columns}
                                                     : std::array{column, columns, first, steps};
      for (int64_t row = 0; row < rows; row += kPanel) {
        restore_panel(weight, (top + row) / kPanel, left / kRun, pieces_of(length, kRun),
                      block.data() + row, pitch);
      }
      const Matrix lines{block.data(), pitch, 1};
      Product product{{o.input + first, k, 1},
                      is_back ? lines.transposed() : lines,
                      bias ? bias + column : nullptr,
                      o.out + column,
                      n,
                      o.rows,
                      columns,
                      steps};
      product.adds = first > 0;
      product.epilogue = first + steps == k ? o.epilogue : nullptr;
      kernels::multiply(product);
    }
  });
}

}  // namespace

void multiply(const Floats& o, const Weight& weight, const float* bias, bool rounds) {
  if (o.rows == 0) {
    return;
  }
  if (!rounds || weight.zeros) {
    return multiply_restored(o, weight, bias, false);
  }
  const Runs runs(o.rows, weight);
  share(o.rows, round_up(grain(4 * weight.columns), kStrip), [&](int64_t row) {
    round_row(o.input + row * weight.columns, weight.columns, weight.middle(), runs.of(row));
  });
  share_dots({weight, 0, runs.of(0), o.rows, bias, 0, o.out, weight.rows}, o.epilogue);
}

void multiply_back(const Floats& o, const Weight& weight) {
  o.rows ? multiply_restored(o, weight, nullptr, true) : void();
}

Zero::Zero(const Tensor& input, const Tensor* given) : is_signed(input.type() == Type::kInt8) {
  FATWOOD_CHECK_TYPE((is_signed || input.type() == Type::kUInt8) &&
                         (!given || (given->type() == input.type() && given->numel() == 1)),
                     "The input must have 8 bits, and one zero point of its type. It is ",
                     describe(input), ".");
  byte = given ? *given->data<uint8_t>() : 0;
}

void multiply_exactly(const Operands<uint8_t, int32_t>& o, Zero zero, const Weight& weight) {
  if (o.rows == 0) {
    return;
  }
  const Runs runs(o.rows, weight);
  const uint8_t flip = zero.is_signed ? 0 : 0x80;  // The instruction takes signed inputs.
  const int64_t columns = weight.columns;
  for_rows(o.rows, columns / 2, [=, runs = &runs](int64_t row) FATWOOD_LAMBDA {
    const uint8_t* const from = o.input + row * columns;
    Run* run = runs->of(row);
    int64_t first = 0;
    for (; first + kRun <= columns; first += kRun, run += kStrip) {
      FATWOOD_VECTORISE_SHORT
      for (int64_t j = 0; j < kRun; ++j) {
        run->values[j] = static_cast<int8_t>(from[first + j] ^ flip);
      }
    }
    for (int64_t j = 0; first < columns && j < kRun; ++j) {
      run->values[j] = static_cast<int8_t>(first + j < columns ? from[first + j] ^ flip : 0);
    }
    uint32_t total = 0;
    for (int64_t j = 0; j < columns; ++j) {
      total += static_cast<int8_t>(from[j] ^ flip);
    }
    runs->of(row)->start = total;
  });
  const auto centre = static_cast<int8_t>(zero.byte ^ flip);
  share_dots({weight, 0, runs.of(0), o.rows, nullptr, centre, o.out, weight.rows}, o.epilogue);
}

}  // namespace fatwood::kernels::quantized
