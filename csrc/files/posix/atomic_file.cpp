#ifndef _WIN32

#include "csrc/files/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "csrc/files/errors.h"

namespace fatwood::files {
namespace {

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::string unused_name_beside(const std::string& path) {
  std::random_device random;
  return folder_of(path) + ".fatwood-" + std::to_string(random()) + std::to_string(random());
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  if (path_.empty() || path_.find('\0') != std::string::npos) {
    throw AccessError(path_, ENOENT);
  }
  char resolved[PATH_MAX];
  target_ = realpath(path_.c_str(), resolved) ? resolved : path_;
  struct stat old;
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    throw AccessError(path_, S_ISDIR(old.st_mode) ? EISDIR : ENOTSUP);
  }

  // A nameless file leaves nothing behind if the process is killed. Naming it later needs /proc,
  // and not every file system has them. Android forbids applications the link that names it.
#if defined(O_TMPFILE) && !defined(__ANDROID__)
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder_of(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
#endif
  if (descriptor_ < 0) {
    partial_ = unused_name_beside(target_);
    descriptor_ = open(partial_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    throw AccessError(path_);
  }
  if (exists) {
    fchmod(descriptor_, old.st_mode & 0777);
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
  if (!partial_.empty()) {
    unlink(partial_.c_str());
  }
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      throw AccessError(path_);
    }
  }
}

void AtomicFile::sync() {
  if (fsync(descriptor_) != 0) {
    throw AccessError(path_);
  }
}

void AtomicFile::commit() {
  if (partial_.empty()) {
    const std::string open_file = "/proc/self/fd/" + std::to_string(descriptor_);
    partial_ = unused_name_beside(target_);
    if (linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw AccessError(path_);
    }
  }
  // Network file systems report a full disk only when the file is closed.
  if (close(std::exchange(descriptor_, -1)) != 0 ||
      std::rename(partial_.c_str(), target_.c_str()) != 0) {
    throw AccessError(path_);
  }
  partial_.clear();
}

}  // namespace fatwood::files

#endif
