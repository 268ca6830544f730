#include "csrc/profiler/session.h"

#include <algorithm>
#include <thread>

#include "csrc/files/text.h"
#include "csrc/profiler/process.h"
#include "csrc/system/process.h"

namespace fatwood::profiler {
namespace {

std::atomic<uint32_t> generations{0};

struct LogCopy {
  Ring<Record>::Copy records;
  std::map<NameId, Totals> totals;
  std::vector<std::pair<SiteId, LiveSiteTotals::Copy>> sites;
};

// With `settled`, the totals are of exactly the records so far. That needs a writer that stops.
LogCopy copy_of(const Log& log, const Names& names, const Sites& sites, bool settled) {
  for (;; std::this_thread::yield()) {
    LogCopy copy{log.records.copy(), {}, {}};
    for (uint32_t id = 0, count = names.count(); id < count; ++id) {
      if (!Totals::is_empty(log.totals[id])) {
        copy.totals[id].add(log.totals[id]);
      }
    }
    for (uint32_t id = 0, count = sites.count(); id < count; ++id) {
      if (const auto share = log.site_totals[id].copy(); share.calls) {
        copy.sites.emplace_back(id, share);
      }
    }
    if (!settled || log.records.is_at(copy.records.first + copy.records.items.size())) {
      return copy;
    }
  }
}

void add_events(const Log& log, const std::vector<Record>& records, const Timebase& time,
                Snapshot& snapshot) {
  const auto shapes = log.shapes.copy();
  snapshot.events.reserve(snapshot.events.size() + records.size() + OpenSpans::kMaxDepth);
  for (const Record& record : records) {
    int32_t index = -1;
    if (auto text = describe_shapes(shapes, record.shapes)) {
      index = static_cast<int32_t>(snapshot.shapes.size());
      snapshot.shapes.push_back(std::move(*text));
    }
    snapshot.events.push_back({time.unix_ns(record.start), time.unix_ns(record.end), record.thread,
                               record.link, index, -1, record.name, record.kind, false,
                               record.shapes.site()});
  }
}

std::vector<Row> rows_of(const std::map<NameId, Totals>& totals,
                         const std::map<NameId, int64_t>& device_ns, const Timebase& time) {
  std::vector<Row> rows;
  for (const auto& [name, sum] : totals) {
    const auto ns = [&](auto ticks) { return time.duration_ns(static_cast<double>(ticks)); };
    const auto device = device_ns.find(name);
    rows.push_back({name, sum.calls, ns(sum.total), ns(sum.self), ns(sum.percentile(0.5)),
                    ns(sum.percentile(0.9)), ns(sum.percentile(0.99)), ns(sum.longest),
                    device == device_ns.end() ? std::nullopt : std::optional(device->second)});
  }
  std::stable_sort(rows.begin(), rows.end(),
                   [](const Row& a, const Row& b) { return a.total_ns > b.total_ns; });
  return rows;
}

// Only names in use are read, since another thread may be storing one of the others.
void add_names(const Names& names, Snapshot& snapshot) {
  std::vector<bool> used(names.count());
  for (const Row& row : snapshot.rows) {
    used[row.name] = true;
  }
  for (const Event& event : snapshot.events) {
    used[event.name] = true;
  }
  snapshot.names.resize(used.size());
  for (size_t id = 0; id < used.size(); ++id) {
    if (used[id]) {
      snapshot.names[id] = files::valid_utf8(names.text(static_cast<NameId>(id)));
    }
  }
  if (used[Names::kOther]) {
    snapshot.losses.push_back("Names after the first " + std::to_string(Names::kMaxCount - 1) +
                              ", or " + std::to_string(Names::kMaxBytes >> 20) +
                              " MiB, share one row. Keep counters and ids out of names.");
  }
}

void add_site_totals(const LogCopy& copy, const Timebase& time, Snapshot& snapshot) {
  const auto ns = [&](uint64_t ticks) { return time.duration_ns(static_cast<double>(ticks)); };
  for (const auto& [id, share] : copy.sites) {
    Site& site = snapshot.sites[id];
    site.calls += share.calls;
    site.total_ns += ns(share.total);
    site.self_ns += ns(share.self);
    site.max_ns = std::max(site.max_ns, ns(share.longest));
  }
}

// As with names, only those in use are read.
void add_site_labels(const Sites& sites, Snapshot& snapshot) {
  for (const Event& event : snapshot.events) {
    if (event.site) {
      snapshot.sites.try_emplace(event.site);
    }
  }
  bool lacks_shapes = false;
  for (auto& [id, site] : snapshot.sites) {
    site.labels = labels_of(sites, id);
    lacks_shapes |= site.labels[Site::kShapes].empty();
  }
  if (lacks_shapes) {
    snapshot.losses.push_back("Some nodes are counted without their shapes, which were too many.");
  }
  if (sites.count() == Sites::kMaxCount) {
    snapshot.losses.push_back("There were too many nodes, and the later ones are in no group.");
  }
}

}  // namespace

Session::Session(Options options) : options_(std::move(options)), generation_(++generations) {}

Log* Session::take_log(const OpenSpans& open_spans, uint32_t thread) {
  const std::lock_guard lock(mutex_);
  auto found = std::find_if(logs_.begin(), logs_.end(), [](auto& log) { return !log->open_spans; });
  if (found == logs_.end()) {
    auto log = std::make_unique<Log>(options_);
    if (options_.mode == Mode::kCuda) {
      log->device_timer = std::make_unique<DeviceTimer>(
          options_.capacity, [this](const char* reason) { lose(reason); });
    }
    found = logs_.insert(found, std::move(log));
  }
  Log& log = **found;
  log.thread_name = files::valid_utf8(system::thread_name());
  log.thread = thread;
  log.open_spans = &open_spans;
  return &log;
}

void Session::give_back(Log* log) {
  const std::lock_guard lock(mutex_);
  log->open_spans = nullptr;
}

void Session::lose(const char* reason) {
  const std::lock_guard lock(loss_mutex_);
  if (lost_++ == 0) {
    const std::string_view text = reason;
    loss_reason_ = files::printable(text.substr(0, text.find('\n')));
  }
}

std::shared_ptr<const Snapshot> Session::read(bool settled) {
  auto result = std::make_shared<Snapshot>();
  const Timebase time(began_, Moment::now());
  result->pid = system::process_id();
  result->process_name = process_name();
  result->origin_ns = time.unix_ns(began_.ticks);

  std::map<NameId, Totals> totals;
  std::map<NameId, int64_t> device_ns;
  for (const auto& log : logs_) {
    const LogCopy copy = copy_of(*log, names_, sites_, settled);
    result->overwritten += copy.records.first;
    result->thread_names[log->thread] = log->thread_name;
    for (const auto& [name, share] : copy.totals) {
      totals[name].add(share);
    }
    add_site_totals(copy, time, *result);
    add_events(*log, copy.records.items, time, *result);
    if (log->open_spans) {
      const uint64_t now = ticks();
      log->open_spans->for_each([&](uint64_t start, OpenSpans::Label label) {
        if (label.generation == generation_ && start <= now) {
          result->events.push_back({time.unix_ns(start), time.unix_ns(now), log->thread, Link{}, -1,
                                    -1, label.name, label.kind, true});
        }
      });
    }
    if (log->device_timer) {
      log->device_timer->read(time, *result, device_ns);
    }
  }
  result->rows = rows_of(totals, device_ns, time);
  if (result->overwritten) {
    result->losses.push_back(std::to_string(result->overwritten) +
                             " older events were overwritten. The totals include them.");
  }
  add_names(names_, *result);
  add_site_labels(sites_, *result);
  const std::lock_guard lock(loss_mutex_);
  if (lost_) {
    result->losses.push_back(std::to_string(lost_) + " timings were lost: " + loss_reason_);
  }
  return result;
}

std::shared_ptr<const Snapshot> Session::snapshot() {
  const std::lock_guard lock(mutex_);
  return last_ ? last_ : read(/*settled=*/false);
}

void Session::finish() {
  std::vector<DeviceTimer*> timers;
  std::unique_lock lock(mutex_);
  for (const auto& log : logs_) {
    if (log->device_timer) {
      timers.push_back(log->device_timer.get());
    }
  }
  lock.unlock();
  for (DeviceTimer* timer : timers) {
    timer->catch_up(0);
  }
  lock.lock();
  last_ = read(/*settled=*/true);
  // A thread keeps its session until its next event, which may never come.
  for (const auto& log : logs_) {
    log->records.discard();
    log->shapes.discard();
    log->totals.discard();
    log->site_totals.discard();
    if (log->device_timer) {
      log->device_timer->discard();
    }
  }
}

}  // namespace fatwood::profiler
