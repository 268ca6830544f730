#include "csrc/storage/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "csrc/files/errors.h"
#include "csrc/files/text.h"

namespace fatwood::storage {
namespace {

using files::FormatError;

// Receives the parser's events.
class Builder {
 public:
  Json root;

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    if (value > INT64_MAX) {
      throw FormatError("The number " + std::to_string(value) + " is too large.");
    }
    return add(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(value); }
  bool binary(nlohmann::json::binary_t&) { return false; }
  bool start_object(size_t) { return open(Json::Object()); }
  bool start_array(size_t) { return open(Json::Array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& name) {
    open_.back().object().emplace_back(name, Json());
    return true;
  }
  bool parse_error(size_t position, const std::string&, const std::exception&) {
    throw FormatError("Its JSON is broken at byte " + std::to_string(position) + ".");
  }

 private:
  bool add(Json value) {
    if (open_.empty()) {
      root = std::move(value);
    } else if (open_.back().is<Json::Array>()) {
      open_.back().array().push_back(std::move(value));
    } else {
      open_.back().object().back().second = std::move(value);
    }
    return true;
  }

  bool open(Json value) {
    if (open_.size() == Json::kMaxDepth) {
      throw FormatError("Its JSON nests deeper than the limit of " +
                        std::to_string(Json::kMaxDepth) + " levels.");
    }
    open_.push_back(std::move(value));
    return true;
  }

  bool close() {
    Json value = std::move(open_.back());
    open_.pop_back();
    return add(std::move(value));
  }

  std::vector<Json> open_;
};

}  // namespace

Json::Json(double value) : data_(value) {
  if (!std::isfinite(value)) {
    data_ = Object{{"float", std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf"}};
  }
}

Json Json::parse(std::string_view text) {
  Builder builder;
  nlohmann::json::sax_parse(text, &builder);
  return std::move(builder.root);
}

std::string Json::dump() const {
  std::string out;
  dump(out);
  return out;
}

void Json::dump(std::string& out) const {
  const char* separator = "";
  if (is<Array>()) {
    out += '[';
    for (const Json& item : array()) {
      out += std::exchange(separator, ",");
      item.dump(out);
    }
    out += ']';
  } else if (is<Object>()) {
    out += '{';
    for (const auto& [key, item] : object()) {
      out += std::exchange(separator, ",") + files::json_string(key) + ':';
      item.dump(out);
    }
    out += '}';
  } else if (is<std::string>()) {
    out += files::json_string(text());
  } else if (is<double>()) {
    out += nlohmann::json(real()).dump();
  } else if (is<int64_t>()) {
    out += std::to_string(integer());
  } else {
    out += is_null() ? "null" : boolean() ? "true" : "false";
  }
}

template <typename T>
const T& Json::as(const char* expected) const {
  if (!is<T>()) {
    refuse(expected);
  }
  return std::get<T>(data_);
}

bool Json::boolean() const { return as<bool>("true or false"); }
int64_t Json::integer() const { return as<int64_t>("an integer"); }
const std::string& Json::text() const { return as<std::string>("a string"); }
const Json::Array& Json::array() const { return as<Array>("a list"); }
const Json::Object& Json::object() const { return as<Object>("an object"); }

int64_t Json::count() const {
  if (integer() < 0) {
    refuse("an integer of at least 0");
  }
  return integer();
}

double Json::real() const {
  if (const Json* special = find("float")) {
    const std::string& name = special->text();
    if (name != "nan" && name != "inf" && name != "-inf") {
      special->refuse("inf, -inf or nan");
    }
    return name == "nan" ? NAN : name == "inf" ? INFINITY : -INFINITY;
  }
  return is<int64_t>() ? static_cast<double>(integer()) : as<double>("a number");
}

const Json* Json::find(std::string_view key) const {
  if (is<Object>()) {
    for (const auto& [name, value] : object()) {
      if (name == key) {
        return &value;
      }
    }
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  const Json* found = find(key);
  if (!found) {
    refuse("an object with " + shown(key));
  }
  return *found;
}

void Json::allow_keys(std::initializer_list<std::string_view> keys) const {
  for (const auto& item : object()) {
    if (std::find(keys.begin(), keys.end(), item.first) == keys.end()) {
      throw FormatError("It has the unknown field " + shown(item.first) + ".");
    }
    if (find(item.first) != &item.second) {
      throw FormatError("It has the field " + shown(item.first) + " twice.");
    }
  }
}

void Json::refuse(std::string_view expected) const {
  throw FormatError("It has " + files::printable(dump(), 60) + " in place of " +
                    std::string(expected) + ".");
}

std::string shown(std::string_view name) { return "`" + files::printable(name) + "`"; }

}  // namespace fatwood::storage
