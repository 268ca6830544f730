// Runs fused code one tile of elements at a time. Each step is a compiled, vectorised loop over
// tiles that stay in the cache, so memory is read and written once, and no compiler is needed.
#include "csrc/fusion/cpu.h"

#include "csrc/fusion/keep.h"
#include "csrc/kernels/registry.h"
#include "csrc/kernels/rows.h"
#include "ops/math.h"

namespace fatwood::fusion {
namespace {

constexpr int64_t kTileBytes = 1024;
constexpr size_t kMaxRegisters = Code::kMaxInputs + Code::kMaxScalars + Code::kMaxSteps;

struct alignas(64) Tile {
  char bytes[kTileBytes];
};

struct Call {
  Call(const Code& code, const Layout& layout, std::span<const double> scalars,
       std::span<void* const> outputs)
      : code(code), layout(layout), scalars(scalars), outputs(outputs) {
    for (const Tensor* input : layout.inputs) {
      FATWOOD_CHECK_VALUE(input->device().is_cpu(), "A fused op on the CPU was given a tensor on ",
                          input->device());
      inputs.push_back(input->data());
      types.push_back(input->type());
    }
  }

  const Code& code;
  const Layout& layout;
  std::span<const double> scalars;
  std::span<void* const> outputs;
  SmallVector<const void*, 8> inputs;
  SmallVector<Type, 8> types;
};

// `rows` runs of `columns` elements, which start `pitch` apart.
struct Runs {
  int64_t first, rows, columns, pitch;
};

template <bool kIsWanted, typename T, typename Visit>
FATWOOD_INLINE void visit_if(Type type, Visit visit) {
  if constexpr (kIsWanted) {
    visit(T());
  } else {
    refuse_type(type);
  }
}

// As with_type, for the types of kLoaded alone. It reads a bool as a byte.
template <typename Visit>
FATWOOD_INLINE void with_loaded_type(Type type, Visit visit) {
  switch (type) {
    case Type::kFloat32:
      return visit(float());
    case Type::kFloat64:
      return visit_if<ops::is_wanted("float64"), double>(type, visit);
    case Type::kFloat16:
      return visit_if<ops::is_wanted("float16"), Float16>(type, visit);
    case Type::kBFloat16:
      return visit_if<ops::is_wanted("bfloat16"), BFloat16>(type, visit);
    case Type::kInt64:
      return visit(int64_t());
    case Type::kInt32:
      return visit(int32_t());
    default:
      return visit(uint8_t());
  }
}

template <typename T, typename R>
FATWOOD_INLINE T stored(R value) {
  if constexpr (std::is_class_v<T>) {
    return T(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<T>) {
    return value != 0;
  } else {
    return static_cast<T>(value);
  }
}

// The processor's own prefetcher stops while the steps work within the cache.
template <typename T>
FATWOOD_INLINE void fetch(const T* first, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) {
    __builtin_prefetch(first + i);
  }
}

// An input that is broadcast, such as a bias, has the same `period` elements over and over, until a
// multiple of `span`. A tile of it can then serve again.
struct Repeats {
  Repeats() = default;
  explicit Repeats(const Walk& walk) {
    const auto axes = walk.axes();
    if (axes[0].stride == 0) {
      period = 1, span = axes[0].size;
    } else if (axes.size() > 1 && axes[1].stride == 0) {
      period = axes[0].size, span = period * axes[1].size;
      is_one_line = axes.size() == 2 && axes[0].stride == 1;
    }
  }

  // Whether the tile has those elements. If not, the caller gives it them.
  FATWOOD_INLINE bool are_held(int64_t first, int64_t count) {
    const int64_t into = first % span, start = first - into + into % period;
    const bool is_within = into + count <= span,
               is_so = is_within && start == held && count <= length;
    if (!is_so) {
      held = is_within ? start : -1, length = count;
    }
    return is_so;
  }

  int64_t period = 0, span = 0, held = -1, length = 0;
  bool is_one_line = false;
};

template <typename R>
struct Tiles {
  static constexpr int64_t kSize = kTileBytes / sizeof(R);
  static constexpr Type kType = sizeof(R) == 4 ? Type::kFloat32 : Type::kFloat64;

  // The input itself if it can serve as the tile.
  FATWOOD_INLINE static const R* read(const Call& call, size_t input, int64_t first, int64_t count,
                                      int64_t ahead, R* tile, Repeats& repeats) {
    const Walk& walk = call.layout.walks[input];
    if (walk.is_dense() && call.types[input] == kType) {
      const R* const place = static_cast<const R*>(call.inputs[input]) + first;
      return fetch(place + ahead, count), place;
    }
    if (repeats.period) {
      if (repeats.is_one_line && call.types[input] == kType &&
          first % repeats.period + count <= repeats.period) {
        return static_cast<const R*>(call.inputs[input]) + first % repeats.period;
      }
      if (repeats.are_held(first, count)) {
        return tile;
      }
    }
    with_loaded_type(call.types[input], [&]<typename T>(T) FATWOOD_LAMBDA {
      const T* const data = static_cast<const T*>(call.inputs[input]);
      fetch(data + first + ahead, walk.is_dense() ? count : 0);
      walk.gather(data, first, count, tile,
                  [](T value) FATWOOD_LAMBDA { return static_cast<R>(value); });
    });
    return tile;
  }

  FATWOOD_INLINE static void write(const R* tile, int64_t count, void* output, int64_t first,
                                   int64_t ahead, Type type) {
    with_loaded_type(type, [&]<typename T>(T) FATWOOD_LAMBDA {
      T* const to = static_cast<T*>(output) + first;
      fetch(to + ahead, count);
      FATWOOD_VECTORISE
      for (int64_t i = 0; i < count; ++i) {
        to[i] = stored<T>(tile[i]);
      }
    });
  }

  template <int>
  FATWOOD_INLINE static void run(const Call* call, Tile* tiles, Runs runs) {
    const Code& code = call->code;
    const auto tile = [&](size_t index)
                          FATWOOD_LAMBDA { return reinterpret_cast<R*>(tiles + index); };
    const R* registers[kMaxRegisters];
    for (size_t i = 0; i < code.first_step() + code.steps.size(); ++i) {
      registers[i] = tile(i);
    }
    for (size_t i = 0; i < code.scalars; ++i) {
      std::fill_n(tile(code.inputs + i), std::min(kSize, runs.columns),
                  static_cast<R>(call->scalars[i]));
    }
    // The last step reads the last inputs, so it can write straight to a result.
    const size_t last = code.first_step() + code.steps.size() - 1;
    const size_t direct = std::ranges::find_if(code.stores,
                                               [=](Code::Store store) {
                                                 return store.source == last && store.type == kType;
                                               }) -
                          code.stores.begin();
    // Tiles begin with the periods where that leaves them whole registers.
    Repeats repeats[Code::kMaxInputs];
    int64_t step = kSize, line = 0;
    for (size_t i = 0; i < code.inputs; ++i) {
      const int64_t period = (repeats[i] = Repeats(call->layout.walks[i])).period;
      if (period > 1 && period % 8 == 0) {
        period <= kSize ? step = kSize / period* period : line = period;
      }
    }
    const int64_t ahead = runs.rows > 1 ? 2 * runs.pitch : 3 * kSize;
    for (int64_t row = 0; row < runs.rows; ++row) {
      const int64_t begin = runs.first + row * runs.pitch, end = begin + runs.columns;
      for (int64_t first = begin, count; first < end; first += count) {
        count = std::min({step, end - first, line ? line - first % line : step});
        for (size_t i = 0; i < code.inputs; ++i) {
          registers[i] = read(*call, i, first, count, ahead, tile(i), repeats[i]);
        }
        if (direct < code.stores.size()) {
          registers[last] = static_cast<R*>(call->outputs[direct]) + first;
          fetch(registers[last] + ahead, count);
        }
        size_t result = code.first_step();
        for (const auto& [formula, operands] : code.steps) {
          R* const out = const_cast<R*>(registers[result++]);
          if (is_keep(formula)) {
            const double chance = call->scalars[operands[1] - code.inputs];
            keep(call->layout, operands[0], chance, first, count, out);
            continue;
          }
          const auto loop =
              std::get<ops::Loop<R>*>(std::pair(formula->for_floats, formula->for_doubles));
          loop(count, out, registers[operands[0]], registers[operands[1]], registers[operands[2]],
               registers[operands[3]]);
        }
        for (size_t i = 0; i < code.stores.size(); ++i) {
          if (i != direct) {
            write(registers[code.stores[i].source], count, call->outputs[i], first, ahead,
                  code.stores[i].type);
          }
        }
      }
    }
  }
};

void run_tiles(const Call& call, Runs runs) {
  thread_local std::vector<Tile> tiles(kMaxRegisters);
  if constexpr (ops::is_wanted("double")) {
    if (call.code.in_double) {
      return ops::vectorised<Tiles<double>>(&call, tiles.data(), runs);
    }
  }
  ops::vectorised<Tiles<float>>(&call, tiles.data(), runs);
}

bool overlap(const void* first, size_t bytes, const Tensor& tensor) {
  const auto *const begin = static_cast<const char*>(first), *const other = tensor.data<char>();
  return begin < other + tensor.extent() * bytes_of(tensor.type()) && other < begin + bytes;
}

// Whether writing `output` could change an element of an input before it is read.
bool clobbers(const Tensor& output, const Layout& layout) {
  const auto* const begin = static_cast<const char*>(output.data());
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    const Tensor& input = *layout.inputs[i];
    const auto* const place = static_cast<const char*>(input.data());
    if (place >= begin && place < begin + output.nbytes() &&
        !(place == begin && layout.walks[i].is_dense() &&
          bytes_of(input.type()) == bytes_of(output.type()))) {
      return true;
    }
  }
  return false;
}

Layout layout_of(const Code& code, const kernels::Call& call) {
  const bool is_in_place = call.size() == 4;
  SmallVector<const Tensor*, 8> inputs;
  for (size_t list = 0; list <= is_in_place; ++list) {
    for (const kernels::Argument& input : call[list].items()) {
      inputs.push_back(&input.tensor());
    }
  }
  const size_t targets = is_in_place ? call[0].items().size() : 0;
  FATWOOD_CHECK_VALUE(!is_in_place || targets, "fatwood::fused_ needs a target for each store.");
  return Layout(code, inputs, call[1 + is_in_place].items().size(), targets);
}

bool parse_and_run(kernels::Call& call) {
  return run_call(*code_for(call[call.size() - 1].text()), call);
}

const kernels::Registration rows{
    {"fatwood::fused", 3, kLoaded, parse_and_run, kernels::Rank::kFirst},
    {"fatwood::fused_", 4, kLoaded, parse_and_run, kernels::Rank::kFirst},
};

}  // namespace

void run_on_cpu(const Code& code, const Layout& layout, std::span<const double> scalars,
                std::span<void* const> outputs) {
  constexpr int64_t kSize = Tiles<float>::kSize;
  const Call call(code, layout, scalars, outputs);
  const int64_t cost = kSize * (code.inputs + code.steps.size() + code.stores.size());
  kernels::share_ranges(
      (layout.count + kSize - 1) / kSize, grain(cost), 1, [&](int64_t begin, int64_t end) {
        run_tiles(call, {begin * kSize, 1, std::min(end * kSize, layout.count) - begin * kSize, 0});
      });
}

bool run_call(const Code& code, kernels::Call& call) { return Job(code, call).run_whole(), true; }

Job::Job(const Code& code, kernels::Call& call) : code_(code), layout_(layout_of(code, call)) {
  const bool is_in_place = call.size() == 4;
  for (const kernels::Argument& scalar : call[1 + is_in_place].items()) {
    scalars_.push_back(scalar.real());
  }
  for (size_t i = 0; i < code.stores.size(); ++i) {
    const Type type = code.stores[i].type;
    const Tensor& output =
        is_in_place ? *layout_.inputs[i] : call.make(i, layout_.sizes, type, layout_.strides);
    if (is_in_place || !clobbers(output, layout_)) {
      outputs_.push_back(output.mutable_data());
    } else {
      const Tensor separate = empty(layout_.sizes, type, layout_.strides);
      outputs_.push_back(separate.mutable_data());
      call.give(i, separate);
    }
  }
}

void Job::run_whole() const { run_on_cpu(code_, layout_, scalars_, outputs_); }

bool Job::follow(const Tensor& result, std::span<const Tensor* const> others) {
  followed_ = result.data<char>(), element_bytes_ = bytes_of(result.type());
  bool can = layout_.count == result.numel();
  for (size_t i = 0; i < layout_.inputs.size(); ++i) {
    const Tensor& input = *layout_.inputs[i];
    can &= !overlap(followed_, result.nbytes(), input) ||
           (input.data() == followed_ && layout_.walks[i].is_dense());
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const size_t bytes = layout_.count * bytes_of(code_.stores[i].type);
    can &= !overlap(outputs_[i], bytes, result) ||
           (outputs_[i] == followed_ && bytes == result.nbytes());
    for (const Tensor* other : others) {
      can &= !overlap(outputs_[i], bytes, *other);
    }
  }
  const Code::Store store = code_.stores[0];
  is_one_loop_ = code_.steps.size() == 1 && code_.inputs == 1 && code_.scalars == 0 &&
                 outputs_.size() == 1 && store.source == code_.first_step() && !code_.in_double &&
                 store.type == Type::kFloat32 && layout_.inputs[0]->type() == Type::kFloat32 &&
                 layout_.inputs[0]->data() == followed_;
  return can;
}

void Job::run(const void* first, int64_t rows, int64_t columns, int64_t pitch) const {
  const int64_t place = (static_cast<const char*>(first) - followed_) / element_bytes_;
  if (!is_one_loop_) {
    return run_tiles({code_, layout_, scalars_, outputs_}, {place, rows, columns, pitch});
  }
  for (int64_t start = 0; start < rows * pitch; start += pitch) {
    const float* const given = static_cast<const float*>(first) + start;
    code_.steps[0].formula->for_floats(columns, static_cast<float*>(outputs_[0]) + place + start,
                                       given, given, given, given);
  }
}

}  // namespace fatwood::fusion
