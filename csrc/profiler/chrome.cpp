// Chrome's JSON trace format. Times count from `baseTimeNanoseconds`, as in torch's traces, because
// a double cannot hold the nanoseconds since 1970.
#include <charconv>
#include <utility>

#include "csrc/files/text.h"
#include "csrc/profiler/timeline.h"
#include "csrc/profiler/trace.h"

namespace fatwood::profiler {
namespace {

// Above every id that Linux gives a thread.
constexpr int64_t kFirstSpareThread = 1 << 22;

struct Microseconds {
  int64_t ns;
};

class Writer {
 public:
  explicit Writer(files::AtomicFile& file) : file_(file) {}

  Writer& operator<<(std::string_view text) {
    if (text.size() > kTraceChunk - size_) {
      flush();
      file_.write(text);
    } else {
      size_ += text.copy(buffer_.data() + size_, text.size());
    }
    return *this;
  }

  Writer& operator<<(int64_t number) {
    char digits[24];
    const char* const end = std::to_chars(digits, std::end(digits), number).ptr;
    return *this << std::string_view(digits, end - digits);
  }

  Writer& operator<<(Microseconds time) {
    const int64_t ns = std::max<int64_t>(time.ns, 0);
    const auto digit = [ns](int unit) { return static_cast<char>('0' + ns / unit % 10); };
    const char fraction[] = {'.', digit(100), digit(10), digit(1)};
    return *this << ns / 1000 << std::string_view(fraction, sizeof fraction);
  }

  void flush() {
    file_.write({buffer_.data(), size_});
    size_ = 0;
  }

 private:
  files::AtomicFile& file_;
  std::vector<char> buffer_ = std::vector<char>(kTraceChunk);
  size_t size_ = 0;
};

void write_arguments(Writer& out, const Snapshot& snapshot, const Event& event) {
  bool any = false;
  const auto key = [&](std::string_view name) -> Writer& {
    return out << (std::exchange(any, true) ? "," : R"(,"args":{)") << "\"" << name << "\":";
  };
  if (event.link) {
    key("sequence") << event.link.sequence();
  }
  if (event.shapes >= 0) {
    key("shapes") << snapshot.shapes[event.shapes];
  }
  for (size_t i = Site::kShapes; event.site && i < std::size(kSiteKeys); ++i) {
    if (const std::string& label = snapshot.sites.at(event.site).labels[i]; !label.empty()) {
      key(kSiteKeys[i]) << (i == Site::kShapes ? label : files::json_string(label));
    }
  }
  if (event.unfinished) {
    key("unfinished") << "true";
  }
  out << (any ? "}}" : "}");
}

}  // namespace

void write_chrome(const Snapshot& snapshot, uint64_t salt, files::AtomicFile& file) {
  std::vector<std::string> names;
  for (const std::string& name : snapshot.names) {
    names.push_back(files::json_string(name));
  }
  const std::string process = R"(,"pid":)" + std::to_string(snapshot.pid);
  Writer out(file);
  const auto describe = [&](std::string_view what, std::string_view place, std::string_view key,
                            std::string_view text) {
    out << R"({"ph":"M","name":")" << what << "\"" << place << R"(,"args":{")" << key
        << "\":" << files::json_string(text) << "}}";
  };
  out << R"({"displayTimeUnit":"ns","baseTimeNanoseconds":)" << snapshot.origin_ns
      << R"(,"overwritten":)" << static_cast<int64_t>(snapshot.overwritten)
      << ",\"traceEvents\":[\n";
  describe("process_name", process, "name", snapshot.process_name);
  for (const std::string& loss : snapshot.losses) {
    out << ",\n";
    describe("process_labels", process, "labels", loss);
  }

  int64_t spare_thread = kFirstSpareThread;
  for (const Track& track : arrange(snapshot, salt)) {
    const std::string place =
        process + R"(,"tid":)" + std::to_string(track.thread ? track.thread : spare_thread++);
    out << ",\n";
    describe("thread_name", place, "name", track.name);
    for (const Slice& slice : track.slices) {
      const Event& event = *slice.event;
      const Microseconds start{slice.start_ns - snapshot.origin_ns};
      out << ",\n{\"name\":" << names[event.name] << R"(,"cat":")"
          << kKindNames[static_cast<int>(event.kind)] << "\"" << place << R"(,"ts":)" << start;
      if (event.kind == Kind::kMark) {
        out << R"(,"ph":"i","s":"t")";
      } else {
        out << R"(,"ph":"X","dur":)" << Microseconds{slice.end_ns - slice.start_ns};
      }
      write_arguments(out, snapshot, event);
      if (slice.flow) {
        out << ",\n"
            << R"({"name":"gradient","cat":"flow","ph":)"
            << (event.kind == Kind::kBackward ? R"("f","bp":"e")" : R"("s")") << place
            << R"(,"ts":)" << start << R"(,"id":)" << static_cast<int64_t>(slice.flow) << "}";
      }
    }
  }
  out << "\n]}\n";
  out.flush();
}

}  // namespace fatwood::profiler
