// What the core asks of the library around it: memory, threads, and all that concerns a GPU.
#pragma once

#include "csrc/base/tensor.h"

namespace fatwood {

// A stream of a GPU.
class Stream {
 public:
  virtual ~Stream() = default;

  // Whether it is the calling thread's, on its device.
  virtual bool is_current() const = 0;

  // Notes the work that has been queued on it so far.
  virtual void mark() = 0;

  // Has the calling thread's stream on that device wait for that work.
  virtual void wait_for_mark() const = 0;

  virtual void synchronize() const = 0;

  // Once the tensor is freed, its memory waits for the work that this stream has by then.
  virtual void will_use(const Tensor& tensor) const = 0;
};

// A function of a range of items, by reference.
class RangeWork {
 public:
  template <typename Body>
  explicit RangeWork(const Body* body)
      : body_(body), call_([](const void* held, int64_t begin, int64_t end) {
          (*static_cast<const Body*>(held))(begin, end);
        }) {}

  void operator()(int64_t begin, int64_t end) const { call_(body_, begin, end); }

 private:
  const void* body_;
  void (*call_)(const void*, int64_t, int64_t);
};

// This class is the host of libfatwood_core.so, which has only the CPU. libfatwood.so installs a
// subclass as it loads, and so shares torch's memory, threads and random numbers.
class Host {
 public:
  static constexpr size_t kAlignment = 64;

  virtual ~Host() = default;

  virtual std::shared_ptr<Memory> allocate(size_t bytes) const;

  // Memory that lives while `owner` does. With no owner, it is borrowed.
  virtual std::shared_ptr<Memory> wrap(void* data, size_t bytes, Device device,
                                       std::shared_ptr<void> owner) const;

  // threads.h describes these.
  virtual int64_t thread_count() const;
  virtual void set_thread_count(int64_t count) const;
  virtual bool in_parallel_region() const;
  virtual void parallel_for(int64_t begin, int64_t end, int64_t grain, RangeWork work) const;
  virtual void share(int64_t tasks, RangeWork work) const;
  virtual bool hold_threads(bool) const { return false; }  // Returns the setting before.

  // For a run that was given no seed.
  virtual uint64_t random_bits() const;

  // copy.h's functions come here for the tensors that they cannot handle themselves.
  virtual Tensor empty(Ints sizes, Type type, Device device) const;
  virtual void copy(const Tensor& to, const Tensor& from) const;
  virtual void add(const Tensor& to, const Tensor& from) const;

  // The calling thread's current GPU, or unless it is -1 the one with that index, ready for use.
  virtual Device open_gpu(int index) const;

  // While the result lives, that GPU is the calling thread's current one.
  virtual std::shared_ptr<void> enter(Device gpu) const;

  virtual std::unique_ptr<Stream> current_stream(Device gpu) const;

  // Throws the exception that is being handled again: one of the host's as one of errors.h.
  [[noreturn]] virtual void rethrow() const;
};

const Host& host();

// Before any tensor is made. `host` must never be destroyed.
void install_host(const Host* host);

}  // namespace fatwood
