#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "csrc/profiler/clock.h"
#include "csrc/profiler/device_timer.h"
#include "csrc/profiler/open_spans.h"
#include "csrc/profiler/options.h"
#include "csrc/profiler/shapes.h"
#include "csrc/profiler/sites.h"
#include "csrc/profiler/totals.h"

namespace fatwood::profiler {

// An event as the rings hold it.
struct Record {
  uint64_t start, end;
  Link link;
  ShapesPlace shapes;
  uint32_t thread;
  NameId name;
  Kind kind;
  uint8_t unused = 0;
};

// What one thread writes. When the thread ends, the next new one continues it.
struct Log {
  explicit Log(const Options& options)
      : records(options.capacity),
        shapes(options.shapes ? options.capacity * kShapeWordsPerEvent : 0) {}

  Ring<Record> records;
  Ring<int64_t> shapes;
  Pages<LiveTotals> totals{Names::kMaxCount};
  Pages<LiveSiteTotals> site_totals{Sites::kMaxCount};
  std::unique_ptr<DeviceTimer> device_timer;

  // The present or last writer. The session's lock guards these.
  const OpenSpans* open_spans = nullptr;  // Null once it has ended.
  uint32_t thread = 0;
  std::string thread_name;
};

// The memory of one recording in one process.
class Session {
 public:
  explicit Session(Options options);

  const Options& options() const { return options_; }

  // Differs from every other session's, and from zero.
  uint32_t generation() const { return generation_; }

  Names& names() { return names_; }
  Sites& sites() { return sites_; }

  // A log for the calling thread, until it is given back.
  Log* take_log(const OpenSpans& open_spans, uint32_t thread);
  void give_back(Log* log);

  // Counts something that could not be recorded. The first reason is kept.
  void lose(const char* reason);

  std::shared_ptr<const Snapshot> snapshot();

  // For a session that no span can begin in any more. Waits for the device, takes the last
  // snapshot, and frees the rings.
  void finish();

 private:
  std::shared_ptr<const Snapshot> read(bool settled);

  const Options options_;
  const uint32_t generation_;
  const Moment began_ = Moment::now();
  Names names_;
  Sites sites_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Log>> logs_;
  std::shared_ptr<const Snapshot> last_;

  std::mutex loss_mutex_;
  uint64_t lost_ = 0;
  std::string loss_reason_;
};

}  // namespace fatwood::profiler
