#include "csrc/files/input_file.h"

#include "csrc/files/errors.h"

namespace fatwood::files {

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos) {
    throw AccessError(path_, ENOENT);
  }
  open();
}

InputFile::InputFile(std::string name, std::string_view bytes)
    : path_(std::move(name)), bytes_(bytes), remaining_(bytes.size()) {}

void InputFile::read(void* data, size_t size) {
  if (size > remaining_ || (file_ && size && std::fread(data, size, 1, file_.get()) != 1)) {
    if (file_ && std::ferror(file_.get())) {
      throw AccessError(path_);
    }
    throw FormatError("It is cut short. Copy or save it again.");
  }
  if (!file_) {
    bytes_.remove_prefix(bytes_.copy(static_cast<char*>(data), size));
  }
  remaining_ -= size;
}

std::string InputFile::read_rest() {
  std::string bytes(remaining_, '\0');
  read(bytes.data(), bytes.size());
  return bytes;
}

}  // namespace fatwood::files
