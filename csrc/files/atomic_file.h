#pragma once

#include <string>
#include <string_view>

namespace fatwood::files {

// A file that takes its name only when it is whole. Until then, whatever has that name is
// untouched.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  // Unbuffered, so pass large pieces.
  void write(std::string_view bytes);

  // Waits for the disk, so that the file also survives a loss of power.
  void sync();

  void commit();

 private:
#ifdef _WIN32
  using Name = std::wstring;
#else
  using Name = std::string;
#endif

  std::string path_;
  Name target_;   // The path with its links resolved, so that a link stays one.
  Name partial_;  // Empty while the file has no name at all.
  int descriptor_ = -1;
};

}  // namespace fatwood::files
