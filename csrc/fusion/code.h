// What a fused op computes, such as "add(x0, x1, c0); tanh(v0); float32(v1)". docs/formats.md
// describes the text.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/base/types.h"
#include "ops/table.h"

namespace fatwood::fusion {

// Whether a step is keep(key, chance), which is dropout's mask. It has no loops: keep.h computes
// it.
inline bool is_keep(const ops::Formula* formula) { return !formula->for_floats; }

struct Code {
  // These keep a kernel's tiles within the L2 cache.
  static constexpr size_t kMaxInputs = 16;
  static constexpr size_t kMaxScalars = 32;
  static constexpr size_t kMaxSteps = 96;
  static constexpr size_t kMaxStores = 16;

  // The inputs come first, then the scalars, then the steps' results.
  using Register = uint8_t;

  struct Step {
    const ops::Formula* formula;
    std::array<Register, 4> operands;
  };

  struct Store {
    Register source;
    Type type;
  };

  // Wrong text is a FormatError.
  explicit Code(std::string_view source);

  size_t first_step() const { return inputs + scalars; }

  std::string text;
  bool in_double = false;  // Otherwise the registers hold floats.
  bool has_masks = false;
  size_t inputs = 0;
  size_t scalars = 0;
  std::vector<Step> steps;
  std::vector<Store> stores;
};

// Parses each text once. For callers that come through the dispatcher.
std::shared_ptr<const Code> code_for(std::string_view text);

}  // namespace fatwood::fusion
