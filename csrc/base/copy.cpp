#include "csrc/base/copy.h"

#include <cstring>
#include <numeric>

#include "csrc/base/threads.h"
#include "ops/isa.h"

namespace fatwood {
namespace {

struct SixteenBytes {
  int64_t halves[2];
};

template <typename To, typename From>
FATWOOD_INLINE To converted(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return converted<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, uint8_t>) {
    return static_cast<int64_t>(value);  // So that a negative float wraps around, as in torch.
  } else {
    return static_cast<To>(value);
  }
}

template <typename To, typename From>
struct Conversion {
  template <int>
  FATWOOD_INLINE static void run(To* to, const From* from, int64_t count) {
    FATWOOD_VECTORISE
    for (int64_t i = 0; i < count; ++i) {
      to[i] = converted<To>(from[i]);
    }
  }
};

template <typename To, typename From>
void line(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count) {
  // Vectors for all hundred pairs of types would double the size of this file's code.
  constexpr bool kIsCommon =
      std::is_same_v<To, From> || std::is_same_v<To, float> || std::is_same_v<From, float>;
  if (std::is_same_v<To, From> && to_step == sizeof(To) && from_step == sizeof(To) &&
      count * sizeof(To) >= 128) {
    std::memmove(to, from, count * sizeof(To));  // The C library has the widest vectors.
  } else if (kIsCommon && to_step == sizeof(To) && from_step == sizeof(From)) {
    const auto run = [] {
      // Mixed precision converts each weight at each step, so it gets the widest registers.
      if constexpr (kIsCommon && (std::is_class_v<To> != std::is_class_v<From>)) {
        return ops::vectorised<Conversion<To, From>, To*, const From*, int64_t>;
      } else {
        return Conversion<To, From>::template run<4>;
      }
    }();
    run(reinterpret_cast<To*>(to), reinterpret_cast<const From*>(from), count);
  } else if (std::is_same_v<To, From> && to_step == sizeof(To) && from_step == 0) {
    std::fill_n(reinterpret_cast<To*>(to), count, *reinterpret_cast<const To*>(from));
  } else {
#pragma GCC unroll 1
    for (; count > 0; --count, to += to_step, from += from_step) {
      *reinterpret_cast<To*>(to) = converted<To>(*reinterpret_cast<const From*>(from));
    }
  }
}

struct Axis {
  int64_t size, to_step, from_step;
};

// From the innermost of `to` out, merged where both allow it. There are at least two.
SmallVector<Axis, 6> axes_of(const Tensor& to, const Tensor& from) {
  SmallVector<Axis, 6> all, axes;
  for (int64_t dim = to.dim(), own = from.dim(); --own, dim-- > 0;) {
    const int64_t stride = own < 0 || from.sizes()[own] == 1 ? 0 : from.strides()[own];
    if (to.sizes()[dim] > 1) {
      all.push_back({to.sizes()[dim], to.strides()[dim] * static_cast<int64_t>(bytes_of(to.type())),
                     stride * static_cast<int64_t>(bytes_of(from.type()))});
    }
  }
  std::ranges::sort(all, {}, &Axis::to_step);
  for (const Axis& axis : all) {
    if (!axes.empty() && axis.to_step == axes.back().size * axes.back().to_step &&
        axis.from_step == axes.back().size * axes.back().from_step) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  axes.resize(std::max<size_t>(axes.size(), 2), {1, 0, 0});
  return axes;
}

// Turns four rows of four elements of four bytes into columns.
FATWOOD_INLINE void transpose_square(char* to, int64_t to_step, const char* from,
                                     int64_t from_step) {
  using Four = int32_t __attribute__((vector_size(16)));
  Four rows[4], pairs[4];
  for (int i = 0; i < 4; ++i) {
    std::memcpy(rows + i, from + i * from_step, sizeof(Four));
  }
  for (int i = 0; i < 4; i += 2) {
    pairs[i] = Four{rows[i][0], rows[i + 1][0], rows[i][1], rows[i + 1][1]};
    pairs[i + 1] = Four{rows[i][2], rows[i + 1][2], rows[i][3], rows[i + 1][3]};
  }
  for (int i = 0; i < 2; ++i) {
    const Four low{pairs[i][0], pairs[i][1], pairs[i + 2][0], pairs[i + 2][1]};
    const Four high{pairs[i][2], pairs[i][3], pairs[i + 2][2], pairs[i + 2][3]};
    std::memcpy(to + 2 * i * to_step, &low, sizeof(Four));
    std::memcpy(to + (2 * i + 1) * to_step, &high, sizeof(Four));
  }
}

void copy_tile(Line* move, char* to, const char* from, Axis inner, Axis outer) {
  const bool has_squares = move == line<int32_t, int32_t> && inner.to_step == 4 &&
                           outer.from_step == 4 && std::min(inner.size, outer.size) >= 4;
  if (has_squares) {  // The last ones overlap those before them.
    for (int64_t i = 0; i < outer.size; i += 4) {
      for (int64_t j = 0; j < inner.size; j += 4) {
        const int64_t row = std::min(i, outer.size - 4), column = std::min(j, inner.size - 4);
        transpose_square(to + row * outer.to_step + column * 4, outer.to_step,
                         from + row * 4 + column * inner.from_step, inner.from_step);
      }
    }
    return;
  }
  if (inner.size < 4 && outer.size > inner.size) {  // Such as the colours of a pixel.
    std::swap(inner, outer);
  }
  for (int64_t i = 0; i < outer.size; ++i) {
    move(to + i * outer.to_step, inner.to_step, from + i * outer.from_step, inner.from_step,
         inner.size);
  }
}

// The work is cut into tiles of the two innermost axes. For a transpose the second is the one along
// which `from` is dense, and a tile is small enough that each of its cache lines is fetched once.
void copy_tiles(Line* move, const Tensor& to, const Tensor& from) {
  SmallVector<Axis, 6> axes = axes_of(to, from);
  const auto steepness = [](const Axis& axis) { return static_cast<uint64_t>(axis.from_step - 1); };
  Axis* const densest = std::ranges::min_element(axes, {}, steepness);
  const bool transposes = densest != axes.begin() && axes[0].from_step != 0;
  if (transposes) {
    std::swap(*densest, axes[1]);
  }
  const Axis inner = axes[0], outer = axes[1];
  const int64_t width = std::min<int64_t>(inner.size, transposes ? 64 : 16384);
  const int64_t height = std::min(outer.size, std::max<int64_t>(transposes ? 32 : 1, 2048 / width));
  const int64_t across = (inner.size - 1) / width + 1, down = (outer.size - 1) / height + 1;
  char* const target = to.mutable_data<char>();
  const char* const source = from.data<char>();
  const int64_t tiles = to.numel() / (inner.size * outer.size) * across * down;
  parallel_for(0, tiles, grain(width * height), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t column = tile % across * width, row = tile / across % down * height;
      char* out = target + column * inner.to_step + row * outer.to_step;
      const char* in = source + column * inner.from_step + row * outer.from_step;
      int64_t rest = tile / across / down;
      for (const Axis& axis : std::span(axes).subspan(2)) {
        out += rest % axis.size * axis.to_step;
        in += rest % axis.size * axis.from_step;
        rest /= axis.size;
      }
      copy_tile(move, out, in,
                {std::min(width, inner.size - column), inner.to_step, inner.from_step},
                {std::min(height, outer.size - row), outer.to_step, outer.from_step});
    }
  });
}

}  // namespace

Line* line_for(Type to, Type from) {
  if (to == from && to != Type::kOther) {
    const size_t bytes = bytes_of(to);
    return bytes == 1   ? line<uint8_t, uint8_t>
           : bytes == 2 ? line<int16_t, int16_t>
           : bytes == 4 ? line<int32_t, int32_t>
           : bytes == 8 ? line<int64_t, int64_t>
                        : line<SixteenBytes, SixteenBytes>;
  }
  if (!kComputed.has(to) || !kComputed.has(from)) {
    return nullptr;
  }
  return with_type(to, [&]<typename To>(To) {
    return with_type(from, []<typename From>(From) -> Line* { return line<To, From>; });
  });
}

void copy(const Tensor& to, const Tensor& from) {
  const bool are_plain = to.is_plain() && from.is_plain();
  Line* const move = are_plain ? line_for(to.type(), from.type()) : nullptr;
  if (!move) {
    return host().copy(to, from);
  }
  FATWOOD_CHECK(expands_to(from.sizes(), to.sizes()), "A tensor of shape ", from.sizes(),
                " cannot be copied into one of shape ", to.sizes(), ".");
  if (to.numel() == 0) {
    return;
  }
  if (to.numel() < grain(1) && to.is_contiguous() && from.is_contiguous() &&
      (from.numel() == to.numel() || from.numel() == 1)) {
    return move(to.mutable_data<char>(), bytes_of(to.type()), from.data<char>(),
                from.numel() == 1 ? 0 : bytes_of(from.type()), to.numel());
  }
  copy_tiles(move, to, from);
}

void add_to(const Tensor& sum, const Tensor& term) {
  if (!sum.is_plain() || !term.is_plain() || !kFloats.has(sum.type())) {
    return host().add(sum, term);
  }
  const Tensor dense = contiguous(term);
  with_type(sum.type(), [&]<typename T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      T* const sums = sum.mutable_data<T>();
      const T* const terms = dense.data<T>();
      parallel_for(0, sum.numel(), grain(1), [=](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          sums[i] = T(sums[i] + terms[i]);
        }
      });
    }
  });
}

Tensor empty(Ints sizes, Type type, Device device) {
  return device.is_cpu() ? empty(sizes, type) : host().empty(sizes, type, device);
}

Tensor clone(const Tensor& tensor) { return clone(tensor, tensor.type(), tensor.device()); }

Tensor clone(const Tensor& tensor, Type type, Device device) {
  Tensor result = empty(tensor.sizes(), type, device);
  copy(result, tensor);
  return result;
}

Tensor clone_as_laid_out(const Tensor& tensor) {
  const Tensor memory = empty(tensor.sizes(), tensor.type(), tensor.device());
  const bool has_no_gaps =
      tensor.extent() == tensor.numel() && !std::ranges::count(tensor.strides(), 0);
  Tensor result = has_no_gaps ? memory.view(tensor.sizes(), tensor.strides(), 0) : memory;
  copy(result, tensor);
  return result;
}

Tensor moved_to(const Tensor& tensor, Device device) {
  return !tensor.defined() || tensor.device() == device ? tensor
                                                        : clone(tensor, tensor.type(), device);
}

Tensor contiguous(const Tensor& tensor) { return contiguous(tensor, tensor.type()); }

Tensor contiguous(const Tensor& tensor, Type type) {
  const bool is_so = tensor.is_plain() && tensor.is_contiguous() && tensor.type() == type;
  return is_so ? tensor : clone(tensor, type, kCpu);
}

void fill(const Tensor& to, Scalar value) {
  const Tensor wide = empty({}, value.is_real() ? Type::kFloat64 : Type::kInt64);
  value.is_real() ? void(*wide.mutable_data<double>() = value.real())
                  : void(*wide.mutable_data<int64_t>() = value.integer());
  copy(to, to.numel() > 1 ? contiguous(wide, to.type()) : wide);
}

Tensor full(Ints sizes, Scalar value, Type type, Device device) {
  Tensor result = empty(sizes, type, device);
  fill(result, value);
  return result;
}

Scalar item(const Tensor& tensor) {
  FATWOOD_CHECK(tensor.numel() == 1, "A tensor of shape ", tensor.sizes(), " is not one number.");
  const Tensor here = contiguous(tensor);
  return with_type(here.type(), [&]<typename T>(T) -> Scalar {
    return static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(*here.data<T>());
  });
}

}  // namespace fatwood
