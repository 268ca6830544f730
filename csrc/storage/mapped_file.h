#pragma once

#include <atomic>

#include "csrc/base/tensor.h"
#include "csrc/files/mapping.h"

namespace fatwood::storage {

// A file whose pages are tensors' memory. Saving over it is harmless, since that makes a new file.
// But `cp` writes into the old one, which would change the weights of a program that is loaded.
class MappedFile final : public Memory::Source {
 public:
  // `digits` are the checksum of its bytes from `summed_from` on.
  MappedFile(int descriptor, std::string path, size_t summed_from, std::string digits);

  std::span<char> bytes() const { return mapping_.bytes(); }

  // It reads the file only the first time, and after something has written to it.
  bool is_whole() const;

  void check() const override;

 private:
  files::Mapping mapping_;
  std::string path_;
  size_t summed_from_;
  std::string digits_;
  mutable std::atomic<int64_t> whole_at_ = -1;
};

}  // namespace fatwood::storage
