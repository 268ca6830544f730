#include "csrc/storage/mapped_file.h"

#include "csrc/files/errors.h"
#include "csrc/storage/checksum.h"
#include "csrc/storage/json.h"

namespace fatwood::storage {

MappedFile::MappedFile(int descriptor, std::string path, size_t summed_from, std::string digits)
    : mapping_(descriptor, path),
      path_(std::move(path)),
      summed_from_(summed_from),
      digits_(std::move(digits)) {}

bool MappedFile::is_whole() const {
  const int64_t written_at = mapping_.written_at();
  if (written_at < 0 || bytes().size() < summed_from_) {
    return false;
  }
  if (written_at != whole_at_) {
    Checksum checksum;
    checksum.add(std::string_view(bytes().data(), bytes().size()).substr(summed_from_));
    if (checksum.digits() != digits_) {
      return false;
    }
    whole_at_ = written_at;
  }
  return true;
}

void MappedFile::check() const {
  if (!is_whole()) {
    throw files::FormatError(shown(path_) +
                             " has been written to since it was loaded, and the program's weights "
                             "lie in it. Load it again. To replace a file that is in use, write "
                             "the new one beside it and rename that.");
  }
}

}  // namespace fatwood::storage
