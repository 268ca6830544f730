#include "csrc/profiler/perfetto_schema.h"
#include "csrc/profiler/protobuf.h"
#include "csrc/profiler/timeline.h"
#include "csrc/profiler/trace.h"

namespace fatwood::profiler {
namespace {

using namespace perfetto;

enum Annotation { kSequence = 1, kUnfinished, kShapes, kModule, kSource };
constexpr const char* kAnnotationNames[] = {"sequence", "unfinished", "shapes", "module", "source"};

// All ids come from the salt, so that traces can be joined without renumbering their events.
class Writer {
 public:
  Writer(const Snapshot& snapshot, uint64_t salt, files::AtomicFile& file)
      : snapshot_(snapshot), salt_(salt), file_(file) {}

  void write() {
    packet(TracePacket::kStateCleared,
           [&] { out_.message(TracePacket::kInternedData, [&] { intern_names(); }); });
    describe_process();
    uint64_t uuid = salt_;
    for (const Track& track : arrange(snapshot_, salt_)) {
      describe_track(track, ++uuid);
      write_slices(track, uuid);
    }
    file_.write(out_.bytes());
  }

 private:
  template <typename Function>
  void packet(int flags, Function fill) {
    out_.message(Trace::kPacket, [&] {
      // Readers keep the lowest sequence ids for themselves.
      out_.number(TracePacket::kSequenceId, 1024 + salt_ % (1 << 27));
      out_.number(TracePacket::kSequenceFlags, flags);
      fill();
    });
    if (out_.bytes().size() >= kTraceChunk) {
      file_.write(out_.bytes());
      out_.clear();
    }
  }

  void intern_names() {
    const auto intern = [&](int table, const auto& names) {
      uint64_t iid = 0;
      for (const auto& name : names) {
        out_.message(table, [&] {
          out_.number(InternedData::kIid, ++iid);
          out_.text(InternedData::kName, name);
        });
      }
    };
    intern(InternedData::kCategories, kKindNames);
    intern(InternedData::kEventNames, snapshot_.names);
    intern(InternedData::kAnnotationNames, kAnnotationNames);
  }

  template <typename Function>
  void describe(uint64_t uuid, Function fill) {
    packet(0, [&] {
      out_.message(TracePacket::kTrackDescriptor, [&] {
        out_.number(TrackDescriptor::kUuid, uuid);
        fill();
      });
    });
  }

  void describe_process() {
    describe(salt_, [&] {
      out_.message(TrackDescriptor::kProcess, [&] {
        out_.number(ProcessDescriptor::kPid, snapshot_.pid);
        out_.text(ProcessDescriptor::kName, snapshot_.process_name);
        for (const std::string& loss : snapshot_.losses) {
          out_.text(ProcessDescriptor::kLabels, loss);
        }
      });
    });
  }

  void describe_track(const Track& track, uint64_t uuid) {
    describe(uuid, [&] {
      if (!track.thread) {
        out_.number(TrackDescriptor::kParentUuid, salt_);
        out_.text(TrackDescriptor::kName, track.name);
        return;
      }
      out_.message(TrackDescriptor::kThread, [&] {
        out_.number(ThreadDescriptor::kPid, snapshot_.pid);
        out_.number(ThreadDescriptor::kTid, track.thread);
        out_.text(ThreadDescriptor::kName, track.name);
      });
    });
  }

  void write_slices(const Track& track, uint64_t uuid) {
    std::vector<int64_t> ends;
    const auto end_until = [&](int64_t time) {
      for (; !ends.empty() && ends.back() <= time; ends.pop_back()) {
        event(uuid, TrackEvent::kSliceEnd, ends.back(), [] {});
      }
    };
    for (const Slice& slice : track.slices) {
      end_until(slice.start_ns);
      const bool is_mark = slice.event->kind == Kind::kMark;
      event(uuid, is_mark ? TrackEvent::kInstant : TrackEvent::kSliceBegin, slice.start_ns,
            [&] { write_details(slice); });
      if (!is_mark) {
        ends.push_back(slice.end_ns);
      }
    }
    end_until(INT64_MAX);
  }

  template <typename Function>
  void event(uint64_t uuid, int type, int64_t time, Function fill) {
    packet(TracePacket::kNeedsState, [&] {
      out_.number(TracePacket::kTimestamp, time);
      out_.message(TracePacket::kTrackEvent, [&] {
        out_.number(TrackEvent::kType, type);
        out_.number(TrackEvent::kTrackUuid, uuid);
        fill();
      });
    });
  }

  void write_details(const Slice& slice) {
    const Event& event = *slice.event;
    const auto annotate = [&](Annotation name, auto fill) {
      out_.message(TrackEvent::kAnnotations, [&] {
        out_.number(DebugAnnotation::kNameIid, name);
        fill();
      });
    };
    out_.number(TrackEvent::kNameIid, event.name + 1);
    out_.number(TrackEvent::kCategoryIids, static_cast<int>(event.kind) + 1);
    if (event.link) {
      annotate(kSequence, [&] { out_.number(DebugAnnotation::kInt, event.link.sequence()); });
    }
    if (event.shapes >= 0) {
      annotate(kShapes,
               [&] { out_.text(DebugAnnotation::kString, snapshot_.shapes[event.shapes]); });
    }
    for (const auto& [name, key] :
         {std::pair(kShapes, Site::kShapes), {kModule, Site::kModule}, {kSource, Site::kSource}}) {
      const std::string* label = event.site ? &snapshot_.sites.at(event.site).labels[key] : nullptr;
      if (label && !label->empty()) {
        annotate(name, [&] { out_.text(DebugAnnotation::kString, *label); });
      }
    }
    if (event.unfinished) {
      annotate(kUnfinished, [&] { out_.number(DebugAnnotation::kBool, true); });
    }
    if (slice.flow) {
      const bool ends = event.kind == Kind::kBackward;
      out_.fixed64(ends ? TrackEvent::kTerminatingFlowIds : TrackEvent::kFlowIds, slice.flow);
    }
  }

  const Snapshot& snapshot_;
  const uint64_t salt_;
  files::AtomicFile& file_;
  protobuf::Writer out_;
};

}  // namespace

void write_perfetto(const Snapshot& snapshot, uint64_t salt, files::AtomicFile& file) {
  Writer(snapshot, salt, file).write();
}

}  // namespace fatwood::profiler
