#include "csrc/base/host.h"

#include <new>
#include <random>

#include "csrc/base/crew.h"
#include "csrc/base/pool.h"
#include "csrc/system/pages.h"

namespace fatwood {
namespace {

class Block final : public Memory {
 public:
  Block(void* data, size_t bytes, std::shared_ptr<void> owner)
      : data_(data), bytes_(bytes), owner_(std::move(owner)) {}

  explicit Block(size_t bytes)
      : data_(::operator new(bytes, kAligned)), bytes_(bytes), is_own_(true) {
    system::prefer_huge_pages(data_, bytes);
  }

  ~Block() override {
    if (is_own_) {
      ::operator delete(data_, kAligned);
    }
  }

  const void* data() const override { return data_; }
  void* mutable_data() override { return data_; }
  size_t bytes() const override { return bytes_; }
  bool is_borrowed() const override { return !is_own_; }

 private:
  static constexpr std::align_val_t kAligned{Host::kAlignment};

  void* data_;
  size_t bytes_;
  bool is_own_ = false;
  std::shared_ptr<void> owner_;
};

[[noreturn]] void refuse_gpu() { throw ValueError("The core has no GPU. Use libfatwood.so."); }

[[noreturn]] void refuse_types(const Tensor& to, const Tensor& from) {
  fail<TypeError>({"The core cannot make ", to.type(), " from ", from.type(), "."});
}

// Both are constant-initialised, and so ready before any library's static initialisers run.
union Default {
  constexpr Default() : host() {}
  ~Default() {}

  Host host;
};
constinit Default own;
constinit std::atomic<const Host*> installed = &own.host;

}  // namespace

std::shared_ptr<Memory> Host::allocate(size_t bytes) const {
  return std::make_shared<Block>(bytes);
}

std::shared_ptr<Memory> Host::wrap(void* data, size_t bytes, Device,
                                   std::shared_ptr<void> owner) const {
  return std::make_shared<Block>(data, bytes, std::move(owner));
}

int64_t Host::thread_count() const { return pool::size(); }
void Host::set_thread_count(int64_t count) const { pool::resize(count); }
bool Host::in_parallel_region() const { return Crew::is_at_work(); }

void Host::parallel_for(int64_t begin, int64_t end, int64_t grain, RangeWork work) const {
  pool::run(begin, end, grain, work);
}

// Each thread begins with a range of its own, whose data it is likely to have in its cache.
void Host::share(int64_t tasks, RangeWork work) const {
  const int64_t threads = in_parallel_region() ? 1 : std::min(tasks, thread_count());
  if (threads < 2) {
    return work(0, tasks);
  }
  struct alignas(kAlignment) Count {
    std::atomic<int64_t> taken = 0;
  };
  Count few[8];
  std::vector<Count> many(threads > std::ssize(few) ? threads : 0);
  Count* const counts = many.empty() ? few : many.data();
  const auto take = [&](int64_t own, int64_t) {
    for (int64_t turn = 0; turn < threads; ++turn) {
      const int64_t range = (own + turn) % threads;
      const int64_t first = tasks * range / threads, end = tasks * (range + 1) / threads;
      for (int64_t task; (task = first + counts[range].taken++) < end;) {
        work(task, task + 1);
      }
    }
  };
  parallel_for(0, threads, 1, RangeWork(&take));
}

uint64_t Host::random_bits() const {
  thread_local std::random_device source;
  return uint64_t{source()} << 32 | source();
}

Tensor Host::empty(Ints, Type, Device) const { refuse_gpu(); }
void Host::copy(const Tensor& to, const Tensor& from) const { refuse_types(to, from); }
void Host::add(const Tensor& to, const Tensor& from) const { refuse_types(to, from); }
Device Host::open_gpu(int) const { refuse_gpu(); }
std::shared_ptr<void> Host::enter(Device) const { refuse_gpu(); }
std::unique_ptr<Stream> Host::current_stream(Device) const { refuse_gpu(); }
void Host::rethrow() const { throw; }

const Host& host() { return *installed.load(std::memory_order_acquire); }

void install_host(const Host* host) { installed = host; }

}  // namespace fatwood
