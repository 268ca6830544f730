#include "csrc/kernels/tensors/elementwise.h"

#include "csrc/base/copy.h"
#include "csrc/base/walk.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/promotion.h"

namespace fatwood::kernels {
namespace {

// Those of all operands and of the result fit in the first cache together.
constexpr int64_t kTileBytes = 2048;
constexpr size_t kMostOperands = 4;

// Reads an operand in the order of the result's memory.
class Reader {
 public:
  void open(const Argument& operand, Type wide, Ints sizes, Ints order) {
    wide_bytes_ = bytes_of(wide);
    if (!operand.is_tensor()) {
      const Scalar number = operand.number();
      with_wide_type(wide, [&]<typename R>(R) {
        new (number_)
            R(number.is_real() && !std::is_integral_v<R> ? static_cast<R>(number.real())
                                                         : static_cast<R>(number.integer()));
      });
      data_ = number_, convert_ = line_for(wide, wide), is_constant_ = true;
      return;
    }
    const Tensor& tensor = operand.tensor();
    for (const int64_t dim : order) {
      walk_.add(sizes[dim], broadcast_stride(tensor, sizes, dim) * bytes_of(tensor.type()));
    }
    data_ = tensor.data<char>(), convert_ = line_for(wide, tensor.type());
    is_constant_ = walk_.axes().size() == 1 && walk_.axes()[0].stride == 0;
    has_wide_runs_ = tensor.type() == wide && walk_.axes()[0].stride == wide_bytes_;
  }

  // After how many elements it starts again, if it is one number or one row. Otherwise 0.
  int64_t period() const {
    const std::span<const Walk::Axis> axes = walk_.axes();
    return is_constant_ ? 1 : axes.size() == 2 && axes[1].stride == 0 ? axes[0].size : 0;
  }

  // Those elements, where they lie or else in `tile`.
  const char* read(int64_t first, int64_t count, char* tile) const {
    if (is_constant_) {
      convert_(tile, wide_bytes_, data_, 0, count);
      return tile;
    }
    const std::span<const Walk::Axis> axes = walk_.axes();
    int64_t place[Tensor::kMaxRank];
    const char* from = data_;
    for (size_t dim = 0; dim < axes.size(); ++dim) {
      const int64_t rest = first < axes[dim].size ? 0 : first / axes[dim].size;
      place[dim] = first - rest * axes[dim].size;
      from += place[dim] * axes[dim].stride;
      first = rest;
    }
    if (has_wide_runs_ && place[0] + count <= axes[0].size) {
      return from;
    }
    for (int64_t done = 0;;) {
      const int64_t run = std::min(count - done, axes[0].size - place[0]);
      convert_(tile + done * wide_bytes_, wide_bytes_, from, axes[0].stride, run);
      if ((done += run) == count) {
        return tile;
      }
      from -= std::exchange(place[0], 0) * axes[0].stride;
      size_t dim = 1;
      for (; place[dim] + 1 == axes[dim].size; ++dim) {
        from -= std::exchange(place[dim], 0) * axes[dim].stride;
      }
      ++place[dim], from += axes[dim].stride;
    }
  }

 private:
  Walk walk_;  // Its strides are in bytes.
  const char* data_;
  Line* convert_;
  int64_t wide_bytes_;
  bool is_constant_, has_wide_runs_ = false;
  alignas(8) char number_[8];
};

// `out` is dense. It overlaps no operand, but it may be one.
void apply_to_dense(const Loops& loops, Type wide, const Tensor& out,
                    std::span<const Argument> operands) {
  const Sizes order = memory_order(out);
  Reader readers[kMostOperands];
  for (size_t i = 0; i < operands.size(); ++i) {
    readers[i].open(operands[i], wide, out.sizes(), order);
  }
  Line* const store = out.type() != wide ? line_for(out.type(), wide) : nullptr;
  char* const target = out.mutable_data<char>();
  const int64_t wide_bytes = bytes_of(wide), out_bytes = bytes_of(out.type());
  const int64_t total = out.numel();

  // An operand is read only once if a tile holds whole periods of it, as of a bias.
  int64_t length = kTileBytes / wide_bytes;
  bool repeats[kMostOperands] = {};
  for (size_t i = 0; i < operands.size(); ++i) {
    const int64_t period = readers[i].period();
    length -= period > 1 && period < length ? length % period : 0;
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    repeats[i] = readers[i].period() > 0 && length % readers[i].period() == 0;
  }

  // Threads share whole tiles, so that an element meets the same part of a loop at any number.
  parallel_for(0, (total - 1) / length + 1, grain(2 * length), [&](int64_t begin, int64_t end) {
    alignas(64) char tiles[kMostOperands + 1][kTileBytes];
    const char* from[kMostOperands];
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t first = tile * length, count = std::min(length, total - first);
      for (size_t i = 0; i < kMostOperands; ++i) {
        if (i >= operands.size()) {
          from[i] = from[0];
        } else if (tile == begin || !repeats[i]) {
          from[i] = readers[i].read(first, count, tiles[i]);
        }
      }
      char* const to = store ? tiles[kMostOperands] : target + first * out_bytes;
      const auto run = [&]<typename R>(ops::Loop<R>* loop) {
        const auto at = [&](size_t i) { return reinterpret_cast<const R*>(from[i]); };
        loop(count, reinterpret_cast<R*>(to), at(0), at(1), at(2), at(3));
      };
      wide == Type::kFloat32   ? run(loops.floats)
      : wide == Type::kFloat64 ? run(loops.doubles)
      : wide == Type::kInt64   ? run(loops.integers)
                               : run(loops.truths);
      if (store) {
        store(target + first * out_bytes, out_bytes, to, wide_bytes, count);
      }
    }
  });
}

}  // namespace

void apply(const Loops& loops, Type type, const Tensor& out, std::span<const Argument> operands) {
  FATWOOD_CHECK_TYPE(kFloats.has(type) ? loops.floats != nullptr : loops.integers != nullptr,
                     "This op cannot compute with ", type, ".");
  bool is_direct = is_dense(out), are_truths = loops.truths != nullptr;
  for (const Argument& operand : operands) {
    are_truths &= operand.is_tensor() && operand.tensor().type() == Type::kBool;
    if (operand.is_tensor()) {
      const Tensor& tensor = operand.tensor();
      FATWOOD_CHECK(expands_to(tensor.sizes(), out.sizes()), "An operand of shape ", tensor.sizes(),
                    " does not broadcast to the result's ", out.sizes(), ".");
      is_direct &= !overlap(out, tensor) || is_same_view(out, tensor);
    }
  }
  if (out.numel() == 0) {
    return;
  }
  const Type wide = are_truths ? Type::kBool : wide_type(type);
  if (is_direct) {
    return apply_to_dense(loops, wide, out, operands);
  }
  const Tensor result = empty(out.sizes(), out.type(), strides_like(out));
  apply_to_dense(loops, wide, result, operands);
  copy(out, result);
}

}  // namespace fatwood::kernels
