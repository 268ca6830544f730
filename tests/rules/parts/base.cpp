#include "tests/rules/parts/base.h"

#include <torch/library.h>

std::vector<std::string>& loaded() {
  static std::vector<std::string> names;
  return names;
}

static const Announcement announcement("base");

TORCH_LIBRARY(parts, m) {
  m.def("loaded", [] { return loaded(); });
}
