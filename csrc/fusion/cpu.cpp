// Runs fused code one tile of elements at a time. Each step is a compiled, vectorised loop over
// tiles that stay in the cache, so memory is read and written once, and no compiler is needed.
#include "csrc/fusion/cpu.h"

#include <ATen/EmptyTensor.h>
#include <torch/library.h>

#include "csrc/fusion/layout.h"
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
  const Code& code;
  const Layout& layout;
  c10::ArrayRef<double> scalars;
  c10::ArrayRef<void*> outputs;
  c10::SmallVector<const void*, 4> inputs = {};
  c10::SmallVector<at::ScalarType, 4> types = {};
};

template <typename R, typename T>
FATWOOD_INLINE R load(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return ops::from_float16(value.bits);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return ops::from_bfloat16(value.bits);
  } else {
    return static_cast<R>(value);
  }
}

template <typename T, typename R>
FATWOOD_INLINE T stored(R value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {ops::to_float16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {ops::to_bfloat16(static_cast<float>(value))};
  } else if constexpr (std::is_integral_v<T>) {
    return value != 0;
  } else {
    return static_cast<T>(value);
  }
}

template <typename R>
struct Tiles {
  static constexpr int64_t kSize = kTileBytes / sizeof(R);

  // The input itself if it can serve as the tile.
  FATWOOD_INLINE static const R* read(const Call& call, size_t input, int64_t first, int64_t count,
                                      R* tile) {
    const kernels::Walk& walk = call.layout.walks[input];
    if (walk.is_dense() && call.types[input] == c10::CppTypeToScalarType<R>::value) {
      const R* const place = static_cast<const R*>(call.inputs[input]) + first;
      // The processor's own prefetcher stops while the steps work within the cache.
      for (int64_t i = 0; i < kSize; i += 64 / sizeof(R)) {
        __builtin_prefetch(place + 2 * kSize + i);
      }
      return place;
    }
    with_type(call.types[input], [&]<typename T>(T) FATWOOD_LAMBDA {
      walk.gather(static_cast<const T*>(call.inputs[input]), first, count, tile,
                  [](T value) FATWOOD_LAMBDA { return load<R>(value); });
    });
    return tile;
  }

  FATWOOD_INLINE static void write(const R* tile, int64_t count, void* output, int64_t first,
                                   at::ScalarType type) {
    with_type(type, [&]<typename T>(T) FATWOOD_LAMBDA {
      T* const to = static_cast<T*>(output) + first;
      FATWOOD_VECTORISE
      for (int64_t i = 0; i < count; ++i) {
        to[i] = stored<T>(tile[i]);
      }
    });
  }

  template <int>
  FATWOOD_INLINE static void run(const Call* call, Tile* tiles, int64_t begin, int64_t end) {
    const Code& code = call->code;
    const auto tile = [&](size_t index)
                          FATWOOD_LAMBDA { return reinterpret_cast<R*>(tiles + index); };
    const R* registers[kMaxRegisters];
    for (size_t i = 0; i < code.first_step() + code.steps.size(); ++i) {
      registers[i] = tile(i);
    }
    for (size_t i = 0; i < code.scalars; ++i) {
      std::fill_n(tile(code.inputs + i), std::min(kSize, end - begin),
                  static_cast<R>(call->scalars[i]));
    }
    for (int64_t first = begin; first < end; first += kSize) {
      const int64_t count = std::min(kSize, end - first);
      for (size_t i = 0; i < code.inputs; ++i) {
        registers[i] = read(*call, i, first, count, tile(i));
      }
      size_t result = code.first_step();
      for (const auto& [formula, operands] : code.steps) {
        const auto loop =
            std::get<ops::Loop<R>*>(std::pair(formula->for_floats, formula->for_doubles));
        loop(count, tile(result++), registers[operands[0]], registers[operands[1]],
             registers[operands[2]], registers[operands[3]]);
      }
      for (size_t i = 0; i < code.stores.size(); ++i) {
        write(registers[code.stores[i].source], count, call->outputs[i], first,
              code.stores[i].type);
      }
    }
  }
};

template <typename R>
void run_tiles(const Call& call) {
  constexpr int64_t kSize = Tiles<R>::kSize;
  const int64_t count = call.layout.count;
  const int64_t cost =
      kSize * (call.code.inputs + call.code.steps.size() + call.code.stores.size());
  at::parallel_for(
      0, (count + kSize - 1) / kSize, kernels::grain(cost), [&](int64_t begin, int64_t end) {
        thread_local std::vector<Tile> tiles(kMaxRegisters);
        ops::vectorised<Tiles<R>>(&call, tiles.data(), begin * kSize, std::min(end * kSize, count));
      });
}

void run(Call call) {
  for (const at::Tensor& input : call.layout.inputs) {
    TORCH_CHECK_VALUE(input.is_cpu(), "A fused op on the CPU was given a tensor on ",
                      input.device());
    call.inputs.push_back(input.const_data_ptr());
    call.types.push_back(input.scalar_type());
  }
  call.code.in_double ? run_tiles<double>(call) : run_tiles<float>(call);
}

// Whether writing `output` could change an element of an input before it is read.
bool clobbers(const at::Tensor& output, const Layout& layout) {
  const auto* const begin = static_cast<const char*>(output.const_data_ptr());
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    const at::Tensor& input = layout.inputs[i];
    const auto* const place = static_cast<const char*>(input.const_data_ptr());
    if (place >= begin && place < begin + output.nbytes() &&
        !(place == begin && layout.walks[i].is_dense() && input.itemsize() == output.itemsize())) {
      return true;
    }
  }
  return false;
}

std::vector<at::Tensor> fused(at::TensorList inputs, c10::ArrayRef<double> scalars,
                              std::string_view text) {
  const auto code = code_for(text);
  const Layout layout(*code, inputs, scalars.size(), 0);
  std::vector<at::Tensor> outputs;
  std::vector<void*> places;
  for (const Code::Store& store : code->stores) {
    outputs.emplace_back(at::detail::empty_strided_cpu(layout.sizes, layout.strides, store.type));
    places.push_back(outputs.back().mutable_data_ptr());
  }
  run({*code, layout, scalars, places});
  return outputs;
}

void fused_in_place(at::TensorList targets, at::TensorList others, c10::ArrayRef<double> scalars,
                    std::string_view text) {
  const auto code = code_for(text);
  c10::SmallVector<at::Tensor, 4> inputs(targets.begin(), targets.end());
  inputs.append(others.begin(), others.end());
  TORCH_CHECK_VALUE(!targets.empty(), "fatwood::fused_ needs a target for each store.");
  const Layout layout(*code, inputs, scalars.size(), targets.size());
  c10::SmallVector<void*, 4> places;
  for (const at::Tensor& target : targets) {
    places.push_back(target.mutable_data_ptr());
  }
  run({*code, layout, scalars, places});
}

}  // namespace

void run_on_cpu(const Code& code, kernels::Arguments arguments, kernels::Results& results) {
  c10::SmallVector<at::Tensor, 4> inputs;
  c10::SmallVector<double, 8> scalars;
  c10::SmallVector<void*, 4> places;
  for (const c10::IValue& input : arguments[0].toListRef()) {
    inputs.push_back(input.toTensor());
  }
  for (const c10::IValue& scalar : arguments[1].toListRef()) {
    scalars.push_back(scalar.toDouble());
  }
  const Layout layout(code, inputs, scalars.size(), 0);
  for (size_t i = 0; i < code.stores.size(); ++i) {
    const at::Tensor& output = results.make(i, layout.sizes, code.stores[i].type, layout.strides);
    places.push_back((clobbers(output, layout) ? results.separate(i) : output).mutable_data_ptr());
  }
  run({code, layout, scalars, places});
}

TORCH_LIBRARY_FRAGMENT(fatwood, m) {
  m.def("fused(Tensor[] inputs, float[] scalars, str code) -> Tensor[]");
  m.def("fused_(Tensor(a!)[] targets, Tensor[] inputs, float[] scalars, str code) -> ()");
  m.impl("fused", c10::DispatchKey::CPU, &fused);
  m.impl("fused_", c10::DispatchKey::CPU, &fused_in_place);
}

}  // namespace fatwood::fusion
