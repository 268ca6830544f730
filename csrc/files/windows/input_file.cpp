#ifdef _WIN32

#include "csrc/files/input_file.h"

#include "csrc/files/windows/handles.h"

namespace fatwood::files {

void InputFile::open() {
  const int opened = open_descriptor(path_, wide_path(path_), GENERIC_READ, OPEN_EXISTING);
  file_.reset(_fdopen(opened, "rb"));
  if (!file_) {
    _close(opened);
    throw AccessError(path_, EMFILE);
  }
  remaining_ = _filelengthi64(opened);
}

}  // namespace fatwood::files

#endif
