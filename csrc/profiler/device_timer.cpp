#include "csrc/profiler/device_timer.h"

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

namespace fatwood::profiler {
namespace {

constexpr int64_t kAnchorLifeNs = 250'000'000;

int64_t ns_between(const device::Event& earlier, const device::Event& later) {
  return std::llround(earlier.milliseconds_until(later) * 1e6);
}

}  // namespace

struct DeviceTimer::Stamp {
  DeviceTimer* timer;
  std::unique_ptr<device::Event> event;
  device::Stream stream;
  std::shared_ptr<const Anchor> anchor;
};

DeviceTimer::DeviceTimer(size_t capacity, std::function<void(const char*)> on_loss)
    : on_loss_(std::move(on_loss)), timed_(capacity) {}

DeviceTimer::~DeviceTimer() = default;

std::shared_ptr<const DeviceTimer::Anchor> DeviceTimer::make_anchor() {
  // The quickest of a few round trips leaves the least doubt about when the event happened.
  auto best = std::make_shared<Anchor>();
  uint64_t quickest = UINT64_MAX;
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::unique_ptr<device::Event> event = device::backend().make_event();
    const uint64_t before = ticks();
    event->record_now();
    const uint64_t took = ticks() - before;
    if (took < quickest) {
      quickest = took;
      *best = {std::move(event), before + took / 2, monotonic_ns() + kAnchorLifeNs};
    }
  }
  return best;
}

DeviceTimer::Stamp* DeviceTimer::stamp(const device::Stream& stream) {
  std::unique_lock lock(mutex_);
  Device& device = devices_[stream.device];
  if (!device.anchor || monotonic_ns() > device.anchor->stale_after_ns) {
    lock.unlock();
    auto anchor = make_anchor();
    lock.lock();
    device.anchor = std::move(anchor);
  }
  if (device.unused.empty()) {
    stamps_.emplace_back(new Stamp{this, device::backend().make_event(), stream, nullptr});
    device.unused.push_back(stamps_.back().get());
  }
  Stamp* const result = device.unused.back();
  device.unused.pop_back();
  result->stream = stream;
  result->anchor = device.anchor;
  lock.unlock();
  try {
    result->event->record(stream);
  } catch (...) {
    lock.lock();
    recycle(result);
    throw;
  }
  return result;
}

void DeviceTimer::recycle(Stamp* stamp) {
  stamp->anchor.reset();
  devices_[stamp->stream.device].unused.push_back(stamp);
}

DeviceTimer::Stamp* DeviceTimer::begin(bool may_start_device) {
  const auto stream = device::backend().stream_to_time(may_start_device);
  return stream ? stamp(*stream) : nullptr;
}

void DeviceTimer::end(Stamp* began, NameId name, SiteId site) {
  DeviceTimer& timer = *began->timer;
  const auto give_up = [&timer](Stamp* stamp) {
    const std::lock_guard lock(timer.mutex_);
    timer.recycle(stamp);
  };
  std::unique_ptr<Stamp, decltype(give_up)> unpaired(began, give_up);

  const auto stream = device::backend().stream_to_time(/*may_start_device=*/true);
  if (!stream) {
    return;
  }
  if (stream->device != began->stream.device) {
    throw std::runtime_error("A span began on cuda:" + std::to_string(began->stream.device) +
                             " and ended on cuda:" + std::to_string(stream->device) +
                             ", whose events cannot be compared. Switch devices outside the span.");
  }
  Stamp* const ended = timer.stamp(*stream);
  std::unique_lock lock(timer.mutex_);
  timer.pending_.push_back({unpaired.release(), ended, name, site});
  if (timer.pending_.size() >= kMaxPending) {
    lock.unlock();
    timer.catch_up(kMaxPending - 1);
  }
}

void DeviceTimer::add(const Pending& span) {
  const Stamp &began = *span.began, &ended = *span.ended;
  const int64_t duration = std::max<int64_t>(ns_between(*began.event, *ended.event), 0);
  const Time start{began.anchor->ticks, ns_between(*began.anchor->event, *began.event)};
  const Time end = began.anchor == ended.anchor
                       ? Time{start.anchor_ticks, start.later_ns + duration}
                       : Time{ended.anchor->ticks, ns_between(*ended.anchor->event, *ended.event)};
  timed_.push({start, end, began.stream.id, static_cast<int16_t>(began.stream.device), span.name,
               span.site});
  totals_ns_[span.name] += duration;
  if (span.site) {
    site_totals_ns_[span.site] += duration;
  }
}

void DeviceTimer::collect() {
  for (; !pending_.empty(); pending_.pop_front()) {
    const Pending& span = pending_.front();
    try {
      const bool one_stream = span.began->stream.handle == span.ended->stream.handle;
      if (!span.ended->event->has_happened() ||
          !(one_stream || span.began->event->has_happened())) {
        return;
      }
      add(span);
    } catch (const std::exception& error) {
      on_loss_(error.what());
    }
    recycle(span.began);
    recycle(span.ended);
  }
}

void DeviceTimer::catch_up(size_t pending) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(50))) {
    const std::lock_guard lock(mutex_);
    collect();
    if (pending_.size() <= pending) {
      return;
    }
  }
}

uint64_t DeviceTimer::read(const Timebase& timebase, Snapshot& snapshot,
                           std::map<NameId, int64_t>& totals_ns) {
  const std::lock_guard lock(mutex_);
  collect();
  const auto unix_ns = [&](Time time) {
    return timebase.unix_ns(time.anchor_ticks) + time.later_ns;
  };
  const auto copy = timed_.copy();
  for (const Timed& span : copy.items) {
    const int64_t start = unix_ns(span.start);
    snapshot.events.push_back({start, std::max(start, unix_ns(span.end)), span.stream, Link{}, -1,
                               span.device, span.name, Kind::kDevice, false, span.site});
  }
  for (const auto& [name, total] : totals_ns_) {
    totals_ns[name] += total;
  }
  for (const auto& [id, total] : site_totals_ns_) {
    std::optional<int64_t>& sum = snapshot.sites[id].device_ns;
    sum = sum.value_or(0) + total;
  }
  return copy.first;
}

}  // namespace fatwood::profiler
