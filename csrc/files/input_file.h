#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace fatwood::files {

// A regular file, read from its start.
class InputFile {
 public:
  explicit InputFile(std::string path);

  // Bytes in memory, which must outlive it. Messages call them `name`.
  InputFile(std::string name, std::string_view bytes);

  const std::string& path() const { return path_; }
  uint64_t remaining() const { return remaining_; }

  // -1 for bytes in memory.
  int descriptor() const { return file_ ? fileno(file_.get()) : -1; }

  void read(void* data, size_t size);
  std::string read_rest();

 private:
  void open();

  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, &std::fclose};
  std::string_view bytes_;  // What is left of those in memory.
  uint64_t remaining_ = 0;
};

}  // namespace fatwood::files
