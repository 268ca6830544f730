#include "csrc/program/operand.h"

#include <algorithm>

#include "csrc/storage/types.h"

namespace fatwood::program {
namespace {

using kernels::Argument;
using storage::Json;

const std::string& one_of(const Json& name, std::initializer_list<std::string_view> choices) {
  if (!std::ranges::count(choices, name.text())) {
    std::string names;
    for (const std::string_view choice : choices) {
      names += (names.empty() ? "" : " or ") + std::string(choice);
    }
    name.refuse(names);
  }
  return name.text();
}

}  // namespace

Operand::Operand(const Json& json, const Scope& scope) {
  if (json.is<bool>()) {
    constant_ = Scalar(json.boolean());
  } else if (json.is<int64_t>()) {
    constant_ = Scalar(json.integer());
  } else if (json.is_real()) {
    constant_ = Scalar(json.real());
  } else if (json.is<std::string>()) {
    keep_text(json.text());
  } else if (json.is<Json::Array>()) {
    read_list(json, scope);
  } else if (!json.is_null()) {
    read_tagged(json, scope);
  }
}

void Operand::keep_text(const std::string& text) {
  auto kept = std::make_shared<const std::string>(text);
  constant_ = std::string_view(*kept);
  kept_ = std::move(kept);
}

void Operand::read_list(const Json& json, const Scope& scope) {
  items_.reserve(json.array().size());
  for (const Json& item : json.array()) {
    if (items_.emplace_back(item, scope).kind_ != Kind::kConstant) {
      kind_ = Kind::kList;
    }
  }
  if (kind_ == Kind::kConstant) {
    auto kept = std::make_shared<std::vector<Argument>>();
    for (const Operand& item : items_) {
      kept->push_back(item.constant_);
    }
    constant_ = std::span<const Argument>(*kept);
    kept_ = std::move(kept);
  }
}

// An object with one field, such as {"dtype": "float32"}.
void Operand::read_tagged(const Json& json, const Scope& scope) {
  if (json.object().size() != 1) {
    json.refuse("an argument");
  }
  const auto& [tag, content] = json.object()[0];
  if (tag == "value") {
    kind_ = Kind::kValue;
    value_ = scope.value(content);
  } else if (tag == "size") {
    kind_ = Kind::kSize;
    size_ = Expression(content, scope.symbols);
  } else if (tag == "dtype") {
    constant_ = storage::type_named(content.text());
  } else if (tag == "device") {
    one_of(content, {"main", "host"}) == "main" ? void(kind_ = Kind::kMainDevice)
                                                : void(constant_ = kCpu);
  } else if (tag == "layout") {
    keep_text(one_of(content, {"strided"}));
  } else if (tag == "memory_format") {
    keep_text(one_of(
        content, {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"}));
  } else if (tag == "complex" && content.array().size() == 2) {
    constant_ = Argument::Complex{content.array()[0].real(), content.array()[1].real()};
  } else {
    json.refuse("an argument");
  }
}

Argument Operand::compute(const Frame& frame, Argument*& spare) const {
  if (kind_ == Kind::kMainDevice) {
    return frame.device;
  }
  if (kind_ == Kind::kSize) {
    return size_.evaluate(frame.symbols);
  }
  const std::span<Argument> list(spare, items_.size());
  spare += items_.size();
  for (size_t i = 0; i < items_.size(); ++i) {
    list[i] = items_[i].evaluate(frame, spare);
  }
  return std::span<const Argument>(list);
}

size_t Operand::room() const {
  size_t count = 0;
  for (size_t i = 0; kind_ == Kind::kList && i < items_.size(); ++i) {
    count += 1 + items_[i].room();
  }
  return count;
}

void Operand::list_values(std::vector<Slot>& out) const {
  if (kind_ == Kind::kValue) {
    out.push_back(value_);
  }
  for (const Operand& item : items_) {
    item.list_values(out);
  }
}

void Operand::list_symbols(std::vector<Slot>& out) const {
  size_.list_symbols(out);
  for (const Operand& item : items_) {
    item.list_symbols(out);
  }
}

}  // namespace fatwood::program
