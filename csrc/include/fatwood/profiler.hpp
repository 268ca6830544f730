// The profiler, for C++. docs/profiler.md is the guide.

#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "fatwood/error.hpp"
#include "fatwood/profiler.h"

namespace fatwood {

// Records its own lifetime.
class Span {
 public:
  explicit Span(std::string_view name) {
    fatwood_span_begin_sized(&span_, name.data(), name.size());
  }
  ~Span() { fatwood_span_end(&span_); }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  // Ends it early. Unlike the destructor, this throws if the device cannot time it.
  void end() { detail::check(fatwood_span_end(&span_)); }

 private:
  fatwood_span span_;
};

inline void mark(std::string_view name) { fatwood_mark_sized(name.data(), name.size()); }

// Records until it is stopped or destroyed. If an exception destroys it, it writes its `dump_path`.
class Profile {
 public:
  explicit Profile(fatwood_profile_options options = {}) {
    options.size = sizeof options;
    handle_.reset(detail::get<fatwood_profile*>(fatwood_profile_start, &options));
  }
  ~Profile() {
    if (std::uncaught_exceptions() > exceptions_) {
      fatwood_profile_dump(handle_.get());
    }
  }

  void stop() { detail::check(fatwood_profile_stop(handle_.get())); }

  std::string summary() { return detail::get<const char*>(fatwood_profile_summary, handle_.get()); }

  std::string summary_by(const std::vector<const char*>& keys) {
    return detail::get<const char*>(fatwood_profile_summary_by, handle_.get(), keys.data(),
                                    keys.size());
  }

  void export_trace(const std::string& path) const {
    detail::check(fatwood_profile_export(handle_.get(), path.c_str()));
  }

 private:
  detail::Handle<fatwood_profile, fatwood_profile_free> handle_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace fatwood
