#pragma once

#include <string>
#include <unordered_map>

#include "csrc/base/types.h"
#include "csrc/files/errors.h"
#include "csrc/program/expression.h"

namespace fatwood::program {

// What is known of a value before any call.
struct ValueForm {
  Type type;
  int64_t rank;
};

// What a graph has defined up to the point that is being read. A file may number its values
// freely, and slots are dense.
class Scope {
 public:
  Symbols symbols;
  std::vector<ValueForm> forms;  // By slot.

  Slot define_value(const storage::Json& number, ValueForm form) {
    const auto [place, is_new] = slots_.emplace(number.count(), slots_.size());
    if (!is_new) {
      throw files::FormatError("It defines the value " + number.dump() + " twice.");
    }
    forms.push_back(form);
    return place->second;
  }

  Slot value(const storage::Json& number) const {
    const auto found = slots_.find(number.count());
    if (found == slots_.end()) {
      throw files::FormatError("It uses the value " + number.dump() + " before it defines it.");
    }
    return found->second;
  }

  size_t value_count() const { return slots_.size(); }

 private:
  std::unordered_map<int64_t, Slot> slots_;
};

}  // namespace fatwood::program
