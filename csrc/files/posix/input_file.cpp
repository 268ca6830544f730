#ifndef _WIN32

#include "csrc/files/input_file.h"

#include <sys/stat.h>

#include "csrc/files/errors.h"

namespace fatwood::files {

void InputFile::open() {
  struct stat status;
  // Before it is opened, which for a pipe would wait.
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw AccessError(path_, S_ISDIR(status.st_mode) ? EISDIR : ENOTSUP);
  }
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!file_ || fstat(descriptor(), &status) != 0) {
    throw AccessError(path_);
  }
  remaining_ = status.st_size;
}

}  // namespace fatwood::files

#endif
