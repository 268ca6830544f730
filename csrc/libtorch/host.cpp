// Gives the core torch's memory, threads, random numbers and streams.
#include "csrc/base/host.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>

#include "csrc/libtorch/team.h"
#include "csrc/libtorch/tensors.h"
#include "csrc/system/pages.h"

namespace fatwood::libtorch {
namespace {

c10::Stream current(c10::Device device) {
  return c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
}

class TorchStream final : public Stream {
 public:
  explicit TorchStream(c10::Stream stream) : stream_(stream), event_(stream.device_type()) {}

  bool is_current() const override { return current(stream_.device()) == stream_; }
  void mark() override { event_.record(stream_); }
  void wait_for_mark() const override { event_.block(current(stream_.device())); }
  void synchronize() const override { stream_.synchronize(); }
  void will_use(const Tensor& tensor) const override { to_torch(tensor).record_stream(stream_); }

 private:
  c10::Stream stream_;
  c10::Event event_;
};

class TorchHost final : public Host {
 public:
  std::shared_ptr<Memory> allocate(size_t bytes) const override {
    c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), true);
    system::prefer_huge_pages(storage.data(), bytes);
    return memory_of(std::move(storage));
  }

  std::shared_ptr<Memory> wrap(void* data, size_t bytes, Device device,
                               std::shared_ptr<void> owner) const override {
    using Owner = std::shared_ptr<void>;
    c10::DataPtr pointer(
        data, owner ? new Owner(std::move(owner)) : nullptr,
        [](void* held) { delete static_cast<Owner*>(held); }, to_torch(device));
    return memory_of({c10::Storage::use_byte_size_t(), bytes, std::move(pointer)});
  }

  int64_t thread_count() const override { return at::get_num_threads(); }
  void set_thread_count(int64_t count) const override { at::set_num_threads(count); }
  bool in_parallel_region() const override { return team::in_parallel_region(); }
  bool hold_threads(bool holds) const override { return team::hold_threads(holds); }

  void parallel_for(int64_t begin, int64_t end, int64_t grain, RangeWork work) const override {
    team::parallel_for(begin, end, grain, work);
  }

  uint64_t random_bits() const override {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const std::lock_guard lock(generator.mutex());
    return generator.get<at::CPUGeneratorImpl>()->random64();
  }

  Tensor empty(Ints sizes, Type type, Device device) const override {
    const PlainDispatch plain;
    return from_torch(
        at::empty(to_torch(sizes), at::dtype(to_torch(type)).device(to_torch(device))));
  }

  void copy(const Tensor& to, const Tensor& from) const override {
    const PlainDispatch plain;
    // As a kernel's number, which no stream has to wait for.
    if (from.is_plain() && from.dim() == 0 && !to.device().is_cpu()) {
      to_torch(to).fill_(to_torch(from).item());
    } else {
      to_torch(to).copy_(to_torch(from));
    }
  }

  void add(const Tensor& to, const Tensor& from) const override {
    const PlainDispatch plain;
    to_torch(to).add_(to_torch(from));
  }

  Device open_gpu(int index) const override {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return from_torch(index < 0 ? c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice()
                                : c10::Device(c10::kCUDA, index));
  }

  std::shared_ptr<void> enter(Device gpu) const override {
    return std::make_shared<c10::DeviceGuard>(to_torch(gpu));
  }

  std::unique_ptr<Stream> current_stream(Device gpu) const override {
    return std::make_unique<TorchStream>(current(to_torch(gpu)));
  }

  void rethrow() const override {
    try {
      throw;
    } catch (const c10::ValueError& error) {
      throw ValueError(error.what_without_backtrace());
    } catch (const c10::TypeError& error) {
      throw TypeError(error.what_without_backtrace());
    } catch (const c10::OutOfMemoryError& error) {
      throw OutOfMemoryError(error.what_without_backtrace());
    } catch (const c10::Error& error) {
      throw Error(error.what_without_backtrace());
    }
  }
};

[[maybe_unused]] const bool installed = (install_host(new TorchHost), true);

}  // namespace
}  // namespace fatwood::libtorch
