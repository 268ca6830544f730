// Tests that a program ignores padded places, by running requests with them and without.
#pragma once

#include <functional>

#include "csrc/serving/padding.h"

namespace fatwood::serving {

class Trials {
 public:
  // It may write to its inputs.
  using Run = std::function<TensorList(const TensorList&)>;

  // Tries made-up requests in every bucket, and sets the side and the shortest length of `padding`.
  // Throws if the program passes on neither side.
  Trials(const Joining& joining, const program::Stored& program, const Run& run, Padding& padding);

  // Empty if a request's outputs are the same but for rounding. Otherwise, one that is not.
  std::string difference(const TensorList& alone, const TensorList& padded) const {
    return difference(alone, padded, tolerance_);
  }

 private:
  struct Case;

  std::string difference(const TensorList& expected, const TensorList& found,
                         double tolerance) const;
  std::string fault_in(const Case& tried, const Run& run, const Padding& padding) const;

  program::Signature signature_;
  double tolerance_;
  std::vector<double> scales_;  // The usual magnitude of each output.
};

}  // namespace fatwood::serving
