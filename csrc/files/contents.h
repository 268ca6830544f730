#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace fatwood::files {

// All of a file, in memory. It is read and not mapped, so that a later change to the file cannot
// undo the checks that its reader has made.
class Contents {
 public:
  explicit Contents(const std::string& path);

  std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::unique_ptr<char[]> data_;
  size_t size_ = 0;
};

}  // namespace fatwood::files
