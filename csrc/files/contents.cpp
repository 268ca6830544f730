#include "csrc/files/contents.h"

#include <sys/stat.h>

#include <cstdio>

#include "csrc/files/errors.h"

namespace fatwood::files {

Contents::Contents(const std::string& path) {
  struct stat status;
  if (path.find('\0') != std::string::npos) {
    throw AccessError(path, ENOENT);
  }
  // Before it is opened, which for a pipe would wait.
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw AccessError(path, S_ISDIR(status.st_mode) ? EISDIR : ENOTSUP);
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), &std::fclose);
  if (!file || fstat(fileno(file.get()), &status) != 0) {
    throw AccessError(path);
  }
  data_.reset(new char[status.st_size]);
  size_ = std::fread(data_.get(), 1, status.st_size, file.get());
  if (std::ferror(file.get())) {
    throw AccessError(path);
  }
}

}  // namespace fatwood::files
