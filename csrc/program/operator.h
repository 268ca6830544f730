#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "csrc/program/operand.h"
#include "csrc/program/provider.h"

namespace fatwood::program {

// An op, as a program's file describes it. docs/formats.md has the JSON.
struct Operator {
  struct Parameter {
    std::string name;
    std::optional<Operand> fallback;  // Its default.
  };

  // Anything wrong is a FormatError.
  Operator(std::string name, storage::Json description);

  // Takes on what another description of the same op says that it does.
  void add_effects_of(const Operator& other);

  std::optional<size_t> index_of(std::string_view parameter) const;

  // The name without its overload, such as "aten::add".
  std::string_view base_name() const { return std::string_view(name).substr(0, name.find('.')); }

  std::string name;  // Such as "aten::add.Tensor".
  storage::Json description;
  std::vector<Parameter> parameters;
  size_t results;
  std::shared_ptr<const ProvidedOp> provided;  // If there is a provider.

  std::vector<size_t> written;  // The arguments that it changes.
  std::vector<size_t> viewed;   // The arguments whose memory its results may share.
  bool is_random;
  bool hides_effects;  // It may do more than the above.
  bool squeezes;       // The rank of its result depends on which sizes are 1.
  bool uses_host;      // On a GPU, it still does work on the CPU.
};

// The ops that some graphs use, by name.
class Operators {
 public:
  Operators() = default;

  // An object with a description for each name.
  explicit Operators(const storage::Json& descriptions);

  // An op that has no description here gets the provider's. So do all in files before version 3.
  std::shared_ptr<const Operator> find(const std::string& name);

  // Those that have been found.
  const std::map<std::string, std::shared_ptr<const Operator>>& used() const { return used_; }

  // The same descriptions, for another graph.
  Operators unused() const;

 private:
  std::map<std::string, std::shared_ptr<const Operator>> described_, used_;
};

}  // namespace fatwood::program
