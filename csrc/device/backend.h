#pragma once

#include <memory>
#include <string>
#include <vector>

namespace fatwood::device {

// A point in one device's stream of work.
class Event {
 public:
  virtual ~Event() = default;

  // Waits for `later`, which must be of the same device.
  virtual double milliseconds_until(const Event& later) const = 0;
};

// All that the CPU library asks of a GPU. This class is the default, and each of its operations
// says that the build has no CUDA. The CUDA library registers a subclass as it is loaded.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual bool has_cuda() const;

  // The architectures that the kernels were compiled for, such as "9.0".
  virtual std::vector<std::string> architectures() const;

  // Records an event on the calling thread's current stream.
  virtual std::unique_ptr<Event> record_event() const;

  virtual void push_range(const std::string& name) const;
  virtual void pop_range() const;
};

const Backend& backend();

// Safe to call from a static initialiser. `backend` must never be destroyed.
void register_backend(const Backend* backend);

}  // namespace fatwood::device
