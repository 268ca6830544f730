#ifdef _WIN32

#include "csrc/files/mapping.h"

#include "csrc/files/windows/handles.h"

namespace fatwood::files {

Mapping::Mapping(int descriptor, const std::string& path) : descriptor_(_dup(descriptor)) {
  if (descriptor_ < 0) {
    throw AccessError(path);
  }
  const HANDLE section =
      CreateFileMappingW(handle_of(descriptor_), nullptr, PAGE_WRITECOPY, 0, 0, nullptr);
  void* const address = section ? MapViewOfFile(section, FILE_MAP_COPY, 0, 0, 0) : nullptr;
  const DWORD error = GetLastError();
  if (section) {
    CloseHandle(section);  // The view keeps it.
  }
  if (!address) {
    _close(descriptor_);
    SetLastError(error);
    throw_last_error(path);
  }
  bytes_ = {static_cast<char*>(address), static_cast<size_t>(_filelengthi64(descriptor_))};
}

Mapping::~Mapping() {
  UnmapViewOfFile(bytes_.data());
  _close(descriptor_);
}

// Nobody can write to it while it is open here.
int64_t Mapping::written_at() const { return 0; }

}  // namespace fatwood::files

#endif
