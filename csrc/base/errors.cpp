#include "csrc/base/errors.h"

#include <sstream>

namespace fatwood {

Printable::Printable(const char* text)
    : value_(text),
      print_([](std::ostream& out, const void* held) { out << static_cast<const char*>(held); }) {}

std::string concatenate(std::initializer_list<Printable> parts) {
  std::ostringstream out;
  for (const Printable& part : parts) {
    part.print(out);
  }
  return out.str();
}

}  // namespace fatwood
