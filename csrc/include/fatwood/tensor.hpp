// Arrays, for C++.

#pragma once

#include <type_traits>
#include <vector>

#include "fatwood/error.hpp"
#include "fatwood/tensor.h"

namespace fatwood {
namespace detail {

template <typename T>
constexpr fatwood_type type_of() {
  constexpr int type = std::is_same_v<T, float>     ? FATWOOD_FLOAT32
                       : std::is_same_v<T, double>  ? FATWOOD_FLOAT64
                       : std::is_same_v<T, int64_t> ? FATWOOD_INT64
                       : std::is_same_v<T, int32_t> ? FATWOOD_INT32
                       : std::is_same_v<T, int16_t> ? FATWOOD_INT16
                       : std::is_same_v<T, int8_t>  ? FATWOOD_INT8
                       : std::is_same_v<T, uint8_t> ? FATWOOD_UINT8
                       : std::is_same_v<T, bool>    ? FATWOOD_BOOL
                                                    : 0;
  static_assert(type != 0, "Describe an array of this type with a fatwood_tensor.");
  return static_cast<fatwood_type>(type);
}

template <typename T>
const T* checked_data(const void* data, fatwood_type type) {
  if (type_of<T>() != type) {
    throw Error(FATWOOD_INVALID_ARGUMENT, "The tensor has another type. See its type().");
  }
  return static_cast<const T*>(data);
}

inline size_t count_elements(const std::vector<int64_t>& shape) {
  size_t count = 1;
  for (const int64_t each : shape) {
    count *= static_cast<size_t>(each);
  }
  return count;
}

}  // namespace detail

// The caller's array, as an input. It copies nothing but the shape.
class TensorView {
 public:
  // Row-major. A model that changes its input in place writes to `data`.
  template <typename T>
  TensorView(const T* data, std::vector<int64_t> shape)
      : raw_{const_cast<T*>(data), detail::type_of<T>(), 0, nullptr, nullptr, 0},
        shape_(std::move(shape)) {}

  // For strides, 16-bit floats and memory on the GPU.
  TensorView(const fatwood_tensor& raw) : raw_(raw), shape_(raw.shape, raw.shape + raw.rank) {}

  fatwood_tensor raw() const {
    return {raw_.data,     raw_.type,    static_cast<int32_t>(shape_.size()),
            shape_.data(), raw_.strides, raw_.on_device};
  }

 private:
  fatwood_tensor raw_;
  std::vector<int64_t> shape_;
};

namespace detail {

inline std::vector<fatwood_tensor> raw(const std::vector<TensorView>& views) {
  std::vector<fatwood_tensor> tensors;
  for (const TensorView& view : views) {
    tensors.push_back(view.raw());
  }
  return tensors;
}

}  // namespace detail

// A result. It owns a row-major copy, in host memory.
class [[gnu::abi_tag("api")]] Tensor {  // Tagged as Error is.
 public:
  explicit Tensor(const fatwood_tensor& lent)
      : type_(static_cast<fatwood_type>(lent.type)), shape_(lent.shape, lent.shape + lent.rank) {
    constexpr size_t kWidths[] = {0, 4, 8, 2, 2, 8, 4, 2, 1, 1, 1};
    const auto* first = static_cast<const unsigned char*>(lent.data);
    bytes_.assign(first, first + size() * kWidths[type_]);
  }

  fatwood_type type() const { return type_; }
  const std::vector<int64_t>& shape() const { return shape_; }

  size_t size() const { return detail::count_elements(shape_); }

  template <typename T>
  const T* data() const {
    return detail::checked_data<T>(bytes_.data(), type_);
  }

  const void* bytes() const { return bytes_.data(); }

  operator TensorView() const {
    return fatwood_tensor{const_cast<void*>(bytes()),
                          type_,
                          static_cast<int32_t>(shape_.size()),
                          shape_.data(),
                          nullptr,
                          0};
  }

 private:
  fatwood_type type_;
  std::vector<int64_t> shape_;
  std::vector<unsigned char> bytes_;
};

}  // namespace fatwood
