// Perfetto traces can simply follow one another, once no two processes share a pid. Ranks on
// different machines or in containers often do.
#include <map>
#include <set>

#include "csrc/files/input_file.h"
#include "csrc/files/text.h"
#include "csrc/profiler/perfetto_schema.h"
#include "csrc/profiler/protobuf.h"
#include "csrc/profiler/trace.h"

namespace fatwood::profiler {
namespace {

using namespace perfetto;
using protobuf::Field;
using protobuf::for_each_field;

class Merger {
 public:
  explicit Merger(files::AtomicFile& file) : file_(file) {}

  void add(std::string_view trace) {
    renumbered_.clear();
    for_each_field(trace, [&](const Field& packet) {
      if (packet.number != Trace::kPacket) {
        throw files::FormatError("it is no Perfetto trace");
      }
      copy(packet, [&](const Field& field) {
        field.number == TracePacket::kTrackDescriptor ? copy_track(field) : out_.raw(field.whole);
      });
      if (out_.bytes().size() >= kTraceChunk) {
        flush();
      }
    });
    if (renumbered_.empty()) {
      throw files::FormatError("it describes no process");
    }
    flush();
  }

 private:
  template <typename Function>
  void copy(const Field& message, Function copy_field) {
    out_.message(static_cast<int>(message.number),
                 [&] { for_each_field(message.content, copy_field); });
  }

  void copy_track(const Field& track) {
    copy(track, [&](const Field& field) {
      if (field.number == TrackDescriptor::kUuid && !uuids_.insert(field.value).second) {
        throw files::FormatError("an earlier file holds the same trace");
      }
      if (field.number != TrackDescriptor::kProcess && field.number != TrackDescriptor::kThread) {
        return out_.raw(field.whole);
      }
      static_assert(ProcessDescriptor::kPid == ThreadDescriptor::kPid);
      copy(field, [&](const Field& part) {
        part.number == ProcessDescriptor::kPid
            ? out_.number(ProcessDescriptor::kPid, renumber(part.value))
            : out_.raw(part.whole);
      });
    });
  }

  uint64_t renumber(uint64_t pid) {
    const auto [found, is_new] = renumbered_.try_emplace(pid, pid);
    while (is_new && !pids_.insert(found->second).second) {
      found->second = ++spare_pid_;
    }
    return found->second;
  }

  void flush() {
    file_.write(out_.bytes());
    out_.clear();
  }

  files::AtomicFile& file_;
  protobuf::Writer out_;
  std::set<uint64_t> uuids_, pids_;
  std::map<uint64_t, uint64_t> renumbered_;  // The pids of the present trace.
  uint64_t spare_pid_ = 1 << 23;             // Above every real one.
};

}  // namespace

void merge_perfetto(const std::vector<std::string>& inputs, const std::string& output) {
  check_trace_path(output);
  files::AtomicFile file(output);
  Merger merger(file);
  for (const std::string& path : inputs) {
    try {
      merger.add(files::InputFile(path).read_rest());
    } catch (const files::FormatError& error) {
      throw files::FormatError("Cannot merge " + files::printable(path) + ": " + error.what() +
                               ". Give each file that export() wrote once.");
    }
  }
  file.commit();
}

}  // namespace fatwood::profiler
