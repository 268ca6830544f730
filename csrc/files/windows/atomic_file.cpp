#ifdef _WIN32

#include "csrc/files/atomic_file.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "csrc/files/windows/handles.h"

namespace fatwood::files {
namespace {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

std::wstring unused_name_beside(const std::wstring& path) {
  std::random_device random;
  return path.substr(0, path.rfind(L'\\') + 1) + L".fatwood-" + std::to_wstring(random()) +
         std::to_wstring(random());
}

// With its links resolved, if it exists.
std::wstring target_of(const std::string& path) {
  std::wstring wide = wide_path(path);
  const HANDLE file = CreateFileW(wide.c_str(), 0, kShareAll, nullptr, OPEN_EXISTING,
                                  FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (file == INVALID_HANDLE_VALUE) {
    return wide;
  }
  std::wstring final(GetFinalPathNameByHandleW(file, nullptr, 0, 0) + 1, 0);
  final.resize(GetFinalPathNameByHandleW(file, final.data(), final.size(), 0));
  BY_HANDLE_FILE_INFORMATION facts{};
  const bool is_on_disk =
      GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, &facts);
  CloseHandle(file);
  if (!is_on_disk || facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) {
    throw AccessError(path, is_on_disk ? EISDIR : ENOTSUP);
  }
  return final.empty() ? wide : final;
}

// So that a file which was kept from others still is.
void copy_permissions(const std::wstring& from, const std::wstring& to) {
  DWORD bytes = 0;
  GetFileSecurityW(from.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &bytes);
  std::vector<char> facts(bytes);
  if (bytes &&
      GetFileSecurityW(from.c_str(), DACL_SECURITY_INFORMATION, facts.data(), bytes, &bytes)) {
    SetFileSecurityW(to.c_str(), DACL_SECURITY_INFORMATION, facts.data());
  }
}

// In one step even if the target is open. NTFS has this from Windows 10.
bool rename_as_posix_does(const std::wstring& partial, const std::wstring& target) {
  constexpr auto kRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD kReplaces = 1, kAsPosix = 2;
  const size_t name_bytes = target.size() * sizeof(wchar_t);
  std::vector<FILE_RENAME_INFO> room(2 + name_bytes / sizeof(FILE_RENAME_INFO));
  const DWORD flags = kReplaces | kAsPosix;
  std::memcpy(room.data(), &flags, sizeof flags);
  room[0].FileNameLength = name_bytes;
  std::memcpy(reinterpret_cast<char*>(room.data()) + offsetof(FILE_RENAME_INFO, FileName),
              target.data(), name_bytes);
  const HANDLE file =
      CreateFileW(partial.c_str(), DELETE, kShareAll, nullptr, OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) {
    return false;
  }
  const bool is_renamed =
      SetFileInformationByHandle(file, kRenameInfoEx, room.data(), room.size() * sizeof room[0]);
  CloseHandle(file);
  return is_renamed;
}

// Other file systems replace only a file that is not open, but can rename one that is.
bool rename_plainly(const std::wstring& partial, const std::wstring& target) {
  if (MoveFileExW(partial.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING)) {
    return true;
  }
  // An absent target has every attribute.
  const DWORD first_error = GetLastError(), attributes = GetFileAttributesW(target.c_str());
  if (attributes & (FILE_ATTRIBUTE_READONLY | FILE_ATTRIBUTE_DIRECTORY)) {
    SetLastError(first_error);
    return false;
  }
  const std::wstring aside = unused_name_beside(target);
  if (!MoveFileExW(target.c_str(), aside.c_str(), 0)) {
    return false;
  }
  if (!MoveFileExW(partial.c_str(), target.c_str(), 0)) {
    const DWORD error = GetLastError();
    MoveFileExW(aside.c_str(), target.c_str(), 0);
    SetLastError(error);
    return false;
  }
  // It goes when its last user closes it.
  CloseHandle(CreateFileW(aside.c_str(), DELETE, kShareAll, nullptr, OPEN_EXISTING,
                          FILE_FLAG_DELETE_ON_CLOSE, nullptr));
  return true;
}

}  // namespace

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)), target_(target_of(path_)), partial_(unused_name_beside(target_)) {
  descriptor_ = open_descriptor(path_, partial_, GENERIC_WRITE, CREATE_NEW);
  copy_permissions(target_, partial_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) {
    _close(descriptor_);
  }
  if (!partial_.empty()) {
    DeleteFileW(partial_.c_str());
  }
}

void AtomicFile::write(std::string_view bytes) {
  for (DWORD written; !bytes.empty(); bytes.remove_prefix(written)) {
    const DWORD count = std::min<size_t>(bytes.size(), 1 << 30);
    if (!WriteFile(handle_of(descriptor_), bytes.data(), count, &written, nullptr)) {
      throw_last_error(path_);
    }
  }
}

void AtomicFile::sync() {
  if (!FlushFileBuffers(handle_of(descriptor_))) {
    throw_last_error(path_);
  }
}

void AtomicFile::commit() {
  _close(std::exchange(descriptor_, -1));
  // A virus scanner may hold a new file for a moment.
  for (DWORD pause_ms = 1;
       !rename_as_posix_does(partial_, target_) && !rename_plainly(partial_, target_);
       pause_ms *= 2) {
    if (GetLastError() != ERROR_SHARING_VIOLATION || pause_ms > 1000) {
      throw_last_error(path_);
    }
    Sleep(pause_ms);
  }
  partial_.clear();
}

}  // namespace fatwood::files

#endif
