#ifndef _WIN32

#include "csrc/files/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "csrc/files/errors.h"

namespace fatwood::files {

Mapping::Mapping(int descriptor, const std::string& path)
    : descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) {
  struct stat status;
  void* const address =
      descriptor_ < 0 || fstat(descriptor_, &status) != 0
          ? MAP_FAILED
          : mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor_, 0);
  if (address == MAP_FAILED) {
    const AccessError error(path);
    close(descriptor_);
    throw error;
  }
  bytes_ = {static_cast<char*>(address), static_cast<size_t>(status.st_size)};
}

Mapping::~Mapping() {
  munmap(bytes_.data(), bytes_.size());
  close(descriptor_);
}

int64_t Mapping::written_at() const {
  struct stat status;
  if (fstat(descriptor_, &status) != 0 || status.st_size != std::ssize(bytes_)) {
    return -1;
  }
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return (time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec) & INT64_MAX;
}

}  // namespace fatwood::files

#endif
