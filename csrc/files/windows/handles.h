// What the sources for Windows share. A descriptor of the C library's owns each open file.
#pragma once

#include <io.h>
#include <windows.h>

#include <string>

#include "csrc/files/errors.h"

namespace fatwood::files {

// For the calling thread's last error.
[[noreturn]] void throw_last_error(const std::string& path);

// The path in a form that Windows takes at any length.
std::wstring wide_path(const std::string& path);

// Refuses a folder, a device or a pipe. Others may rename or replace the file, but not write to it.
int open_descriptor(const std::string& path, const std::wstring& wide, DWORD access,
                    DWORD creation);

inline HANDLE handle_of(int descriptor) {
  return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor));
}

}  // namespace fatwood::files
