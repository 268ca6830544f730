#ifdef _WIN32

#include "csrc/files/windows/handles.h"

#include <fcntl.h>

namespace fatwood::files {

void throw_last_error(const std::string& path) {
  const std::error_condition error = std::system_category().default_error_condition(GetLastError());
  throw AccessError(path, error.category() == std::generic_category() ? error.value() : EIO);
}

std::wstring wide_path(const std::string& path) {
  std::wstring given(path.size(), 0);
  given.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.data(), path.size(),
                                   given.data(), given.size()));
  if (given.empty() || given.find(L'\0') != std::wstring::npos) {
    throw AccessError(path, given.empty() && !path.empty() ? EILSEQ : ENOENT);
  }
  std::wstring full(GetFullPathNameW(given.c_str(), 0, nullptr, nullptr), 0);
  full.resize(GetFullPathNameW(given.c_str(), full.size(), full.data(), nullptr));
  if (full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) {
    return full;
  }
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

int open_descriptor(const std::string& path, const std::wstring& wide, DWORD access,
                    DWORD creation) {
  const DWORD attributes = GetFileAttributesW(wide.c_str());
  if (attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY) {
    throw AccessError(path, EISDIR);
  }
  const HANDLE file = CreateFileW(wide.c_str(), access, FILE_SHARE_READ | FILE_SHARE_DELETE,
                                  nullptr, creation, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (file == INVALID_HANDLE_VALUE) {
    throw_last_error(path);
  }
  const bool is_regular = GetFileType(file) == FILE_TYPE_DISK;
  const int descriptor =
      is_regular ? _open_osfhandle(reinterpret_cast<intptr_t>(file), _O_NOINHERIT) : -1;
  if (descriptor < 0) {
    CloseHandle(file);
    throw AccessError(path, is_regular ? EMFILE : ENOTSUP);
  }
  return descriptor;
}

}  // namespace fatwood::files

#endif
