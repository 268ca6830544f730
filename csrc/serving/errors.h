// The ways in which a batcher turns a sound request away.
#pragma once

#include <stdexcept>

namespace fatwood::serving {

struct QueueFullError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ClosedError : std::runtime_error {
  ClosedError() : std::runtime_error("The batcher is closed, and takes no more requests.") {}
};

struct DeadlineError : std::runtime_error {
  DeadlineError() : std::runtime_error("The request's deadline passed while it was waiting.") {}
};

struct CancelledError : std::runtime_error {
  CancelledError() : std::runtime_error("The request was cancelled.") {}
};

}  // namespace fatwood::serving
