#pragma once

#include <string>

#include "csrc/storage/json.h"

namespace fatwood::program {

// Both take valid JSON, as Graph has checked it.

// The type of a weight, an input or a result, such as "float32[batch, 32]".
std::string show_type(const storage::Json& binding);

// One line for each weight, input, node and output.
std::string show_graph(const storage::Json& graph);

}  // namespace fatwood::program
