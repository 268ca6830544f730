// Lets requests of different lengths run as one, for a model whose mask tells it to skip the rest.
#pragma once

#include <map>

#include "csrc/base/scalar.h"
#include "csrc/serving/joining.h"

namespace fatwood::serving {

struct PaddingOptions {
  std::vector<int64_t> buckets = {};          // The longest length of each. With none, it is off.
  std::string mask = {};                      // If it is empty, the inputs' names tell.
  std::map<std::string, Scalar> values = {};  // What pads an input, by its name, if not 0.
};

// Where a program has its length, and how its tensors grow and shrink along that.
struct Padding {
  // Throws, with the fix, unless the options fit the program's inputs and outputs.
  Padding(const Joining& joining, const PaddingOptions& options);

  std::vector<int64_t> buckets;
  size_t mask;  // Among the inputs.
  int64_t mask_axis;
  std::vector<Axes> input_axes, output_axes;  // Those that are the length, for each.
  std::vector<std::optional<Scalar>> values;  // For each input, if the user has named one.
  bool is_on_left = false;
  int64_t shortest = 1;  // A shorter request is not padded.

  Scalar value(size_t input) const { return values[input].value_or(0); }

  // What the mask holds for a token.
  Scalar token() const { return !value(mask).boolean(); }

  // Nothing, if that length is in none.
  std::optional<size_t> bucket_of(int64_t length) const;

  // The request's length, or 0 if it may not be padded.
  int64_t length_of(const TensorList& inputs) const;

  // The part of a padded tensor that belongs to a request of that length.
  Tensor part(Tensor padded, const Axes& axes, int64_t length) const;
};

}  // namespace fatwood::serving
