// Lets a layer's loops see only dense float32 or float64, whatever the types and strides of a call.
#pragma once

#include "csrc/kernels/kernel.h"

namespace fatwood::kernels {

// The type in which a layer computes on tensors of that type.
inline Type working_type(Type type) { return type == Type::kFloat64 ? type : Type::kFloat32; }

// Whether an optional argument has `count` elements that can go with an input of that type: they
// are of the same type, or are float32 beside 16 bits.
inline bool goes_with(Type input, const Tensor* tensor, int64_t count) {
  return !tensor || (tensor->numel() == count &&
                     (tensor->type() == input || tensor->type() == working_type(input)));
}

// Whether the call may be declined, and has a tensor that is empty, or is not contiguous float32 or
// int64. Torch is quicker at those. With `takes_pixels`, floats may have their channels last.
bool is_better_declined(const Call& call, bool takes_pixels = false);

// It copies only what is not in the right form already. Empty strides mean row-major.
class Staging {
 public:
  // Converts to the pointer that a loop takes, which must be to the type that it stores.
  struct Elements {
    template <typename T>
    operator T*() const {
      return static_cast<T*>(first);
    }

    void* first;
  };

  Staging(Call& call, Type input) : call_(call), working_(working_type(input)) {}
  ~Staging();

  bool is_double() const { return working_ == Type::kFloat64; }

  // Null for null.
  Elements read(const Tensor* tensor, Ints strides = {}) {
    return read_as(working_, tensor, strides);
  }

  // For null, `count` copies of `value`.
  Elements read_or(const Tensor* tensor, int64_t count, double value);

  // An argument that the op changes. Null for null.
  Elements update(const Tensor* tensor);

  // A result with `strides`, which the loops write with `working_strides`.
  Elements write(size_t index, Ints sizes, Type type, Ints strides = {},
                 Ints working_strides = {}) {
    return write_as(working_, index, sizes, type, strides, working_strides);
  }

  // The same, for loops that convert from and to the type `stored` as they go.
  Elements read_as(Type stored, const Tensor* tensor, Ints strides);
  Elements write_as(Type stored, size_t index, Ints sizes, Type type, Ints strides,
                    Ints working_strides);

  // Row-major, or null if the graph has no use for it.
  Elements write_if_wanted(size_t index, Ints sizes, Type type);

  Elements scratch(int64_t count);

  // Moves what the loops wrote into place. Returns true.
  bool finish();

 private:
  struct Copy {
    Tensor working, destination;
  };

  const Tensor& add(Type type, Ints sizes, Ints strides, const Tensor& destination = {});

  Call& call_;
  Type working_;
  std::vector<Copy> copies_;
};

}  // namespace fatwood::kernels
