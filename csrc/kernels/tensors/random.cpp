// Random numbers. Each follows from the call's key and its own place, so threads change nothing.
#include <cmath>
#include <numbers>

#include "csrc/base/copy.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/tensors/elementwise.h"
#include "csrc/kernels/tensors/factories.h"
#include "csrc/kernels/tensors/layouts.h"
#include "csrc/kernels/tensors/promotion.h"
#include "csrc/kernels/threefry.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kPairs = 128, kWords = 2 * kPairs;

// A block of words. The counter is the number of the pair.
struct Threefry {
  template <int>
  FATWOOD_INLINE static void run(uint64_t key, uint64_t block, uint32_t* words) {
    const uint32_t first_low = block * kPairs, first_high = block * kPairs >> 32;
#ifdef __clang__
#pragma clang loop vectorize(assume_safety) interleave_count(2) unroll(disable)
#endif
    for (uint32_t i = 0; i < kPairs; ++i) {
      uint32_t a = first_low + i, b = first_high;
      threefry<20>(key, a, b);
      words[i] = a, words[kPairs + i] = b;
    }
  }
};

// Fills `target` with values of `type`, from `convert(words, out, count)`. A value of 8 bytes has
// two words, and any other has one.
template <typename T, typename Convert>
void draw(Call& call, const Tensor& target, Type type, Convert convert) {
  constexpr int64_t kCount = sizeof(T) == 8 ? kPairs : kWords;
  const uint64_t key = call.random_key();
  const bool is_direct = writable(target).type() == type && is_dense(target);
  const Tensor values = is_direct ? target : empty(target.sizes(), type, strides_like(target));
  T* const out = values.mutable_data<T>();
  const int64_t total = values.numel();
  parallel_for(0, (total + kCount - 1) / kCount, grain(8 * kWords),
               [&](int64_t begin, int64_t end) {
                 uint32_t words[kWords];
                 for (int64_t block = begin; block < end; ++block) {
                   ops::vectorised<Threefry>(key, block, +words);
                   convert(words, out + block * kCount, std::min(kCount, total - block * kCount));
                 }
               });
  if (!is_direct) {
    copy(target, values);
  }
}

uint64_t long_word(const uint32_t* words, int64_t i) {
  return uint64_t{words[i]} << 32 | words[kPairs + i];
}

// In [0, 1).
double fraction(const uint32_t* words, int64_t i) {
  return int64_t(long_word(words, i) >> 11) * 0x1p-53;
}

void draw_truths(Call& call, const Tensor& target, double chance) {
  FATWOOD_CHECK(0 <= chance && chance <= 1, "A probability must be from 0 to 1, and is ", chance,
                ".");
  const int32_t highest = std::llround(chance * 0x1p31) - 1;
  draw<bool>(call, target, Type::kBool,
             [=](const uint32_t* words, bool* __restrict out, int64_t count) {
               std::transform(words, words + count, out,
                              [=](uint32_t word) { return int32_t(word >> 1) <= highest; });
             });
}

void draw_uniform(Call& call, const Tensor& target, double from, double to) {
  FATWOOD_CHECK_TYPE(kFloats.has(target.type()), "Fractions cannot be drawn as ", target.type(),
                     ".");
  FATWOOD_CHECK(from <= to && std::isfinite(to - from), "There is no range from ", from, " to ", to,
                ".");
  with_type(target.type(), [&]<typename T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      draw<double>(
          call, target, Type::kFloat64, [=](const uint32_t* words, double* out, int64_t count) {
#pragma GCC unroll 1
            for (int64_t i = 0; i < count; ++i) {
              const double value = from + (to - from) * fraction(words, i);
              out[i] = T(value) < T(to) ? value : from;  // Rounding must not reach the open end.
            }
          });
    }
  });
}

// By the method of Box and Muller, which makes two at a time.
void draw_normal(Call& call, const Tensor& target, double mean, double deviation) {
  FATWOOD_CHECK_TYPE(kFloats.has(target.type()), "Normal values cannot be drawn as ", target.type(),
                     ".");
  FATWOOD_CHECK(deviation >= 0, "A standard deviation cannot be ", deviation, ".");
  const auto pairs = [=]<typename T>(const uint32_t* words, T* out, int64_t count) {
    const auto unit = [=](int64_t i) -> T {
      return sizeof(T) == 8 ? fraction(words, i) : (words[i] >> 8) * 0x1p-24f;
    };
    for (int64_t i = 0; i < count; i += 2) {
      const T radius = T(deviation) * std::sqrt(-2 * std::log(1 - unit(i)));
      const T angle = 2 * std::numbers::pi_v<T> * unit(i + 1);
      out[std::min(i + 1, count - 1)] = T(mean) + radius * std::sin(angle);
      out[i] = T(mean) + radius * std::cos(angle);
    }
  };
  target.type() == Type::kFloat64 ? draw<double>(call, target, Type::kFloat64, pairs)
                                  : draw<float>(call, target, Type::kFloat32, pairs);
}

// Scales a word to the range from 0 to `last`.
uint64_t at_most(uint64_t word, uint64_t last) {
  return (static_cast<unsigned __int128>(last) + 1) * word >> 64;
}

Tensor random_words(Call& call, Ints sizes) {
  Tensor result = empty(sizes, Type::kInt64);
  draw<uint64_t>(call, result, Type::kInt64,
                 [](const uint32_t* words, uint64_t* out, int64_t count) {
                   for (int64_t i = 0; i < count; ++i) {
                     out[i] = long_word(words, i);
                   }
                 });
  return result;
}

// Throws unless the type holds that integer.
void check_holds(Type type, int64_t value) {
  FATWOOD_CHECK(kFloats.has(type) || item(full({}, value, type)).integer() == value, "The number ",
                value, " does not fit in ", type, ".");
}

// Up to this, the type holds every integer.
int64_t last_integer(Type type) {
  switch (type) {
    case Type::kFloat32:
      return int64_t{1} << 24;
    case Type::kFloat64:
      return int64_t{1} << 53;
    case Type::kFloat16:
      return 1 << 11;
    case Type::kBFloat16:
      return 1 << 8;
    case Type::kUInt8:
      return UINT8_MAX;
    case Type::kBool:
      return 1;
    default:
      return INT64_MAX >> (64 - 8 * bytes_of(type));
  }
}

// Below `high`, if that is not none.
void draw_integers(Call& call, const Tensor& target, int64_t low, const Argument& high) {
  FATWOOD_CHECK(high.is_none() ? low <= last_integer(target.type()) : low < high.integer(),
                "The range of integers from ", low, " is empty.");
  const int64_t last = high.is_none() ? last_integer(target.type()) : high.integer() - 1;
  check_holds(target.type(), low), check_holds(target.type(), last);
  const Tensor words = random_words(call, target.sizes());
  apply(FATWOOD_INTEGERS(b + at_most(a, ring(c) - b)), Type::kInt64, writable(target),
        {&words, Scalar(low), Scalar(last)});
}

// The chances are a number or a tensor, which it broadcasts.
bool bernoulli_into(Call& call, const Tensor& target, const Argument& chances) {
  if (!chances.is_tensor()) {
    draw_truths(call, target, chances.real());
    return true;
  }
  constexpr Loops kCompare = FATWOOD_REALS(
      0 <= b && b <= 1 ? a < b
                       : (fail<Error>({"A probability must be from 0 to 1, and is ", b, "."}), 0));
  const Tensor fractions = empty(target.sizes(), Type::kFloat64);
  draw_uniform(call, fractions, 0, 1);
  apply(kCompare, Type::kFloat64, writable(target), {&fractions, chances});
  return true;
}

bool bernoulli(Call& call) {
  const Tensor& input = call[0].tensor();
  return bernoulli_into(call, call.make(0, input.sizes(), input.type()), call[call.size() - 2]);
}

bool bernoulli_in_place(Call& call) { return bernoulli_into(call, call[0].tensor(), call[1]); }

constexpr Loops kDrop = formula("native_dropout_backward");

bool dropout(Call& call) {
  const Tensor& input = call[0].tensor();
  FATWOOD_CHECK_TYPE(kFloats.has(input.type()), "Dropout cannot compute with ", input.type(), ".");
  const double kept = call[2].is_none() || call[2].boolean() ? 1 - call[1].real() : 1;
  const Sizes strides = strides_like(input);
  const Tensor& mask = call.make(1, input.sizes(), Type::kBool, strides);
  draw_truths(call, mask, kept);
  apply(kDrop, input.type(), call.make(0, input.sizes(), input.type(), strides),
        {&input, &mask, Scalar(kept == 0 ? 0 : 1 / kept)});
  return true;
}

using Draw = void(Call&, const Tensor&, double, double);

template <Draw* kDraw>
bool in_place(Call& call) {
  kDraw(call, call[0].tensor(), call[1].real(), call[2].real());
  return true;
}

template <Draw* kDraw>
bool standard(Call& call) {
  kDraw(call, call[0].is_tensor() ? make_like(call) : make_shaped(call, 0, 1, Type::kFloat32), 0,
        1);
  return true;
}

// ([low,] high, size, [generator,] ...) or (self, [low,] high, ...)
template <bool kHasLow, bool kHasGenerator = false>
bool randint(Call& call) {
  const bool is_like = call[0].is_tensor();
  draw_integers(call,
                is_like ? make_like(call)
                        : make_shaped(call, kHasLow + 1, kHasLow + kHasGenerator + 2, Type::kInt64),
                kHasLow ? call[is_like].integer() : 0, call[is_like + kHasLow]);
  return true;
}

// (self, [[from,] to,] generator)
bool random_in_place(Call& call) {
  draw_integers(call, call[0].tensor(), call.size() == 4 ? call[1].integer() : 0,
                call.size() > 2 ? call[call.size() - 2] : Argument());
  return true;
}

// The shuffle of Fisher and Yates. Each word is used before its place is written.
bool randperm(Call& call) {
  const int64_t count = call[0].integer();
  const Tensor& result = call.make(0, {count}, type_or(call[1], Type::kInt64));
  check_holds(result.type(), std::max<int64_t>(count - 1, 0));
  const Tensor order = random_words(call, {count});
  int64_t* const out = order.mutable_data<int64_t>();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t other = at_most(out[i], i);
    out[i] = out[other];
    out[other] = i;
  }
  copy(result, order);
  return true;
}

const Registration rows{
    {"aten::bernoulli", 2, kFloats, bernoulli},
    {"aten::bernoulli.p", 3, kComputed, bernoulli},
    {"aten::bernoulli_.float", 3, kComputed, bernoulli_in_place},
    {"aten::bernoulli_.Tensor", 3, kComputed, bernoulli_in_place},
    {"aten::native_dropout", 3, kFloats | Types{Type::kBool}, dropout},
    {"aten::uniform_", 4, kFloats, in_place<draw_uniform>},
    {"aten::normal_", 4, kFloats, in_place<draw_normal>},
    {"aten::rand", 5, kFloats, standard<draw_uniform>},
    {"aten::randn", 5, kFloats, standard<draw_normal>},
    {"aten::rand_like", 6, kComputed, standard<draw_uniform>},
    {"aten::randn_like", 6, kComputed, standard<draw_normal>},
    {"aten::randint", 6, kComputed, randint<false>},
    {"aten::randint.generator", 7, kComputed, randint<false, true>},
    {"aten::randint.low", 7, kComputed, randint<true>},
    {"aten::randint_like", 7, kComputed, randint<false>},
    {"aten::randint_like.low_dtype", 8, kComputed, randint<true>},
    {"aten::random_", 2, kComputed, random_in_place},
    {"aten::random_.to", 3, kComputed, random_in_place},
    {"aten::random_.from", 4, kComputed, random_in_place},
    {"aten::randperm", 5, kFloats | kIntegers, randperm},
};

}  // namespace
}  // namespace fatwood::kernels
