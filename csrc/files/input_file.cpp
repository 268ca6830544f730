#include "csrc/files/input_file.h"

#include <sys/stat.h>

#include "csrc/files/errors.h"

namespace fatwood::files {

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  struct stat status;
  if (path_.find('\0') != std::string::npos) {
    throw AccessError(path_, ENOENT);
  }
  // Before it is opened, which for a pipe would wait.
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw AccessError(path_, S_ISDIR(status.st_mode) ? EISDIR : ENOTSUP);
  }
  file_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) {
    throw AccessError(path_);
  }
  remaining_ = status.st_size;
}

InputFile::InputFile(std::string name, std::string_view bytes)
    : path_(std::move(name)), remaining_(bytes.size()) {
  file_.reset(fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "rb"));
  if (!file_) {
    throw AccessError(path_);
  }
}

void InputFile::read(void* data, size_t size) {
  if (size > remaining_ || (size && std::fread(data, size, 1, file_.get()) != 1)) {
    if (std::ferror(file_.get())) {
      throw AccessError(path_);
    }
    throw FormatError("It is cut short. Copy or save it again.");
  }
  remaining_ -= size;
}

std::string InputFile::read_rest() {
  std::string bytes(remaining_, '\0');
  read(bytes.data(), bytes.size());
  return bytes;
}

}  // namespace fatwood::files
