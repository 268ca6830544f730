#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "csrc/device/backend.h"
#include "csrc/profiler/clock.h"
#include "csrc/profiler/ring.h"
#include "csrc/profiler/snapshot.h"

namespace fatwood::profiler {

// Times one thread's spans on the device, with a bounded number of events that it uses again and
// again. It never waits for the device unless that is kMaxPending spans behind.
class DeviceTimer {
 public:
  static constexpr size_t kMaxPending = 4096;

  struct Stamp;

  // `on_loss` hears why a span that had ended could not be timed.
  DeviceTimer(size_t capacity, std::function<void(const char*)> on_loss);
  ~DeviceTimer();

  // Null if the current stream cannot be timed.
  Stamp* begin(bool may_start_device);

  // From any thread.
  static void end(Stamp* began, NameId name, SiteId site);

  // Waits until at most `pending` spans have not happened on the device.
  void catch_up(size_t pending);

  // Adds the spans that have happened, and returns how many of them were overwritten.
  uint64_t read(const Timebase& timebase, Snapshot& snapshot, std::map<NameId, int64_t>& totals_ns);

  void discard() { timed_.discard(); }

 private:
  // An event whose time on the host's clock is known. A device only gives the time between two
  // events, as a float, and its clock drifts from the host's. So each anchor serves for a while.
  struct Anchor {
    std::unique_ptr<device::Event> event;
    uint64_t ticks;
    int64_t stale_after_ns;
  };

  struct Device {
    std::shared_ptr<const Anchor> anchor;
    std::vector<Stamp*> unused;
  };

  struct Pending {
    Stamp *began, *ended;
    NameId name;
    SiteId site;
  };

  struct Time {
    uint64_t anchor_ticks;
    int64_t later_ns;
  };

  struct Timed {
    Time start, end;
    int64_t stream;
    int16_t device;
    NameId name;
    SiteId site;
  };

  static std::shared_ptr<const Anchor> make_anchor();

  Stamp* stamp(const device::Stream& stream);
  void recycle(Stamp* stamp);
  void collect();
  void add(const Pending& span);

  const std::function<void(const char*)> on_loss_;
  std::mutex mutex_;  // Not held while the device is waited for, so that snapshots never are.
  std::vector<std::unique_ptr<Stamp>> stamps_;
  std::map<int, Device> devices_;
  std::deque<Pending> pending_;
  Ring<Timed> timed_;
  std::map<NameId, int64_t> totals_ns_;
  std::map<SiteId, int64_t> site_totals_ns_;
};

}  // namespace fatwood::profiler
