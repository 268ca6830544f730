#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace fatwood::files {

// The system refused to read or write a file.
class AccessError : public std::system_error {
 public:
  explicit AccessError(std::string path, int number = errno)
      : std::system_error(number, std::generic_category(), path), path_(std::move(path)) {}

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// A file was read, and is damaged or of the wrong kind.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fatwood::files
