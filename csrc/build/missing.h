#pragma once

#include <stdexcept>
#include <string>

namespace fatwood {

// Thrown on the use of a part that the build left out.
class NotBuiltError : public std::runtime_error {
 public:
  NotBuiltError(const std::string& use, const std::string& part, const std::string& config)
      : std::runtime_error(use + " needs " + part + ", and Fatwood was built without " + part +
                           ". Build it with --config=" + config + ".") {}
};

}  // namespace fatwood
