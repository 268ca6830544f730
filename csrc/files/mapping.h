#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace fatwood::files {

// A whole file as memory, whose pages all processes share. Writes to it stay in this process.
class Mapping {
 public:
  // It takes its own copy of the descriptor. Messages call the file `path`.
  Mapping(int descriptor, const std::string& path);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  std::span<char> bytes() const { return bytes_; }

  // When the file was last written to. It is -1 once its size has changed, since the system then
  // kills a process that reads past its end.
  int64_t written_at() const;

 private:
  int descriptor_;
  std::span<char> bytes_;
};

}  // namespace fatwood::files
