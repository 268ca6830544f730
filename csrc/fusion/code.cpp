#include "csrc/fusion/code.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <span>

#include "csrc/files/errors.h"
#include "csrc/storage/json.h"
#include "ops/formulas.h"
#include "ops/selection.h"

namespace fatwood::fusion {
namespace {

constexpr Type kStored[] = {Type::kFloat32, Type::kFloat64, Type::kFloat16, Type::kBFloat16,
                            Type::kBool};

constexpr ops::Formula kKeep{"keep", 2, {}, nullptr, nullptr};

struct Name {
  char kind;
  size_t index;
};

class Reader {
 public:
  explicit Reader(std::string_view text) : whole_(text), rest_(text) {}

  bool skip(std::string_view expected) {
    const bool found = rest_.starts_with(expected);
    rest_.remove_prefix(found ? expected.size() : 0);
    return found;
  }

  std::string_view word() {
    const std::string_view found = rest_.substr(0, rest_.find_first_of("(), ;"));
    rest_.remove_prefix(found.size());
    return found;
  }

  Name name(size_t steps) {
    const std::string_view text = word();
    check(text.size() > 1);
    Name found{text[0], 0};
    const char* end = text.data() + text.size();
    check(std::from_chars(text.data() + 1, end, found.index) ==
          std::from_chars_result{end, std::errc()});
    check(found.index < (found.kind == 'x'   ? Code::kMaxInputs
                         : found.kind == 'c' ? Code::kMaxScalars
                         : found.kind == 'v' ? steps
                                             : 0));
    return found;
  }

  void check(bool condition) const {
    if (!condition) {
      throw files::FormatError(
          str("The fused code ", storage::shown(whole_), " is wrong at character ",
              whole_.size() - rest_.size(), ".",
              ops::kWantsAll ? " If a newer Fatwood wrote it, upgrade." : ops::kOtherPrograms));
    }
  }

  bool is_done() const { return rest_.empty(); }

 private:
  std::string_view whole_;
  std::string_view rest_;
};

consteval size_t count_wanted() {
  size_t count = 0;
  for (const ops::Formula& formula : ops::kFormulas) {
    count += ops::is_wanted(formula.name);
  }
  return count;
}

consteval auto wanted_formulas() {
  std::array<ops::Formula, count_wanted()> wanted{};
  size_t count = 0;
  for (ops::Formula formula : ops::kFormulas) {
    if (ops::is_wanted(formula.name)) {
      formula.for_doubles = ops::is_wanted("double") ? formula.for_doubles : nullptr;
      wanted[count++] = formula;
    }
  }
  return wanted;
}

constexpr auto kWantedFormulas = wanted_formulas();

}  // namespace

Code::Code(std::string_view source) : text(source) {
  Reader reader(source);
  in_double = reader.skip("double: ");
  const std::span formulas(kWantedFormulas);
  reader.check(!in_double || ops::is_wanted("double"));
  std::vector<std::vector<Name>> operands;
  do {
    const std::string_view word = reader.word();
    std::vector<Name> names;
    reader.check(reader.skip("("));
    do {
      names.push_back(reader.name(steps.size()));
      size_t& count = names.back().kind == 'x' ? inputs : scalars;
      count = std::max(count, names.back().kind == 'v' ? 0 : names.back().index + 1);
    } while (names.size() < 4 && reader.skip(", "));
    reader.check(reader.skip(")"));

    if (const auto* type = std::ranges::find(kStored, word, name_of); type != std::end(kStored)) {
      reader.check(names.size() == 1 && names[0].kind == 'v' && stores.size() < kMaxStores);
      stores.push_back({static_cast<Register>(names[0].index), *type});
    } else if (word == kKeep.name) {
      reader.check(names.size() == 2 && names[0].kind == 'x' && names[1].kind == 'c' &&
                   steps.size() < kMaxSteps);
      has_masks = true;
      steps.push_back({&kKeep, {}});
      operands.push_back(std::move(names));
    } else {
      const auto found = std::ranges::find(formulas, word, &ops::Formula::name);
      reader.check(found != formulas.end() && found->arity == names.size() &&
                   steps.size() < kMaxSteps);
      steps.push_back({&*found, {}});
      operands.push_back(std::move(names));
    }
  } while (reader.skip("; "));
  reader.check(reader.is_done() && inputs > 0 && !stores.empty());

  for (size_t i = 0; i < steps.size(); ++i) {
    std::ranges::transform(operands[i], steps[i].operands.begin(), [&](const Name& name) {
      return name.index + (name.kind == 'x' ? 0 : name.kind == 'c' ? inputs : first_step());
    });
  }
  for (Store& store : stores) {
    store.source += first_step();
  }
}

std::shared_ptr<const Code> code_for(std::string_view text) {
  constexpr size_t kKept = 4096;
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, std::shared_ptr<const Code>, std::less<>>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(text); found != known.end()) {
    return found->second;
  }
  if (known.size() == kKept) {
    known.clear();
  }
  return known.emplace(text, std::make_shared<const Code>(text)).first->second;
}

}  // namespace fatwood::fusion
