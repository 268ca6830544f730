#include "fatwood/profiler.h"

#include <new>

#include "csrc/api/status.h"
#include "csrc/profiler/recording.h"
#include "csrc/profiler/span.h"
#include "csrc/profiler/summary.h"
#include "csrc/profiler/trace.h"

using namespace fatwood::profiler;
using fatwood::api::guarded;
using fatwood::api::required;

static_assert(sizeof(Token) <= sizeof(fatwood_span) && alignof(Token) <= alignof(fatwood_span));

struct fatwood_profile {
  Recording recording;
  std::string summary;
};

namespace {

Options options_of(const fatwood_profile_options& given) {
  if (given.mode < FATWOOD_PROFILE_CPU || given.mode > FATWOOD_PROFILE_NVTX) {
    throw std::invalid_argument("The mode is " + std::to_string(given.mode) +
                                ", and must be a fatwood_profile_mode.");
  }
  return {.mode = static_cast<Mode>(given.mode),
          .capacity = given.capacity ? given.capacity : kDefaultCapacity,
          .ops = !given.spans_only,
          .shapes = given.record_shapes != 0,
          .dump_path = given.dump_path ? given.dump_path : "",
          .dump_signal = given.dump_signal};
}

size_t size_of(const char* name) { return name && is_recording() ? std::strlen(name) : 0; }

}  // namespace

void fatwood_span_begin_sized(fatwood_span* span, const char* name, size_t size) {
  if (span) {
    Token& token = *new (span) Token;
    if (is_recording()) {
      begin(token, {name, size});
    }
  }
}

void fatwood_span_begin(fatwood_span* span, const char* name) {
  fatwood_span_begin_sized(span, name, size_of(name));
}

fatwood_status fatwood_span_end(fatwood_span* span) {
  return guarded([&] {
    Token& token = *std::launder(reinterpret_cast<Token*>(required(span, "span")));
    if (token.thread) {
      end(token);
    }
  });
}

void fatwood_mark_sized(const char* name, size_t size) { mark({name, size}); }

void fatwood_mark(const char* name) { mark({name, size_of(name)}); }

fatwood_status fatwood_profile_start(const fatwood_profile_options* options,
                                     fatwood_profile** profile) {
  return guarded([&] {
    *required(profile, "profile") = nullptr;
    *profile = new fatwood_profile{Recording(options_of(fatwood::api::read_options(options))), {}};
  });
}

fatwood_status fatwood_profile_stop(fatwood_profile* profile) {
  return guarded([&] { required(profile, "profile")->recording.stop(); });
}

fatwood_status fatwood_profile_summary(fatwood_profile* profile, const char** text) {
  return fatwood_profile_summary_by(profile, nullptr, 0, text);
}

fatwood_status fatwood_profile_summary_by(fatwood_profile* profile, const char* const* keys,
                                          size_t count, const char** text) {
  return guarded([&] {
    std::vector<std::string> group_by;
    for (size_t i = 0; i < count; ++i) {
      group_by.emplace_back(required(required(keys, "keys")[i], "key"));
    }
    const auto snapshot = required(profile, "profile")->recording.snapshot();
    profile->summary = Summary(*snapshot, SIZE_MAX, group_by).text();
    *required(text, "text") = profile->summary.c_str();
  });
}

fatwood_status fatwood_profile_export(const fatwood_profile* profile, const char* path) {
  return guarded([&] {
    write_trace(*required(profile, "profile")->recording.snapshot(), required(path, "path"));
  });
}

void fatwood_profile_dump(const fatwood_profile* profile) {
  if (profile) {
    profile->recording.dump();
  }
}

void fatwood_profile_free(fatwood_profile* profile) { delete profile; }
