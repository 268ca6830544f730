#include "csrc/storage/types.h"

#include "csrc/files/errors.h"
#include "csrc/storage/json.h"

namespace fatwood::storage {
namespace {

Type type_with(std::string_view TypeFacts::* column, std::string_view text) {
  for (const TypeFacts& facts : kTypeFacts) {
    if (!text.empty() && facts.*column == text && facts.type != Type::kOther) {
      return facts.type;
    }
  }
  throw files::FormatError("It has the unknown type " + shown(text) + ".");
}

}  // namespace

Type type_named(std::string_view name) { return type_with(&TypeFacts::name, name); }
Type type_with_code(std::string_view code) { return type_with(&TypeFacts::code, code); }

}  // namespace fatwood::storage
