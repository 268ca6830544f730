#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fatwood::device {

struct Stream {
  int device;
  int64_t id;  // As torch numbers it.
  void* handle;
};

// A point in one device's work. It can be recorded again and again.
class Event {
 public:
  virtual ~Event() = default;

  virtual void record(const Stream& stream) = 0;

  // Records it on a stream that has no work, and waits. It then stands for a moment in this call.
  virtual void record_now() = 0;

  virtual bool has_happened() const = 0;

  // Both must have happened, and on the same device.
  virtual double milliseconds_until(const Event& later) const = 0;
};

// Work that was captured once, to be launched again as a whole.
class Graph {
 public:
  virtual ~Graph() = default;

  // On the current stream.
  virtual void replay() = 0;
};

// All that the CPU library asks of a GPU. This class is the default, and each of its operations
// says that the build has no CUDA. The CUDA library registers a subclass as it is loaded.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual bool has_cuda() const;

  // The architectures that the kernels were compiled for, such as "9.0".
  virtual std::vector<std::string> architectures() const;

  virtual int device_count() const;

  // The calling thread's current stream, if events on it can be timed: not while it is captured
  // into a graph, nor on a device that the process has not used yet, unless `may_start_device`.
  virtual std::optional<Stream> stream_to_time(bool may_start_device) const;

  // An event of the calling thread's current device.
  virtual std::unique_ptr<Event> make_event() const;

  // Records what `work` launches on the current device, and runs none of it.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) const;

  // Whether the calling thread's stream on that device is being captured. Never, without CUDA.
  virtual bool is_capturing(int device) const;

  // Has the calling thread's stream on that device wait for what is queued on `stream`, a
  // cudaStream_t. With null, the thread itself waits until the whole device is idle.
  virtual void wait_for(int device, void* stream) const;

  // NVTX.
  virtual void push_range(const char* name) const;
  virtual void pop_range() const;
  virtual void mark(const char* name) const;
};

const Backend& backend();

// Safe to call from a static initialiser. `backend` must never be destroyed.
void register_backend(const Backend* backend);

}  // namespace fatwood::device
