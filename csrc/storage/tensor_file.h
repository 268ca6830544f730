// The container of programs and checkpoints: safetensors, with a kind, a version and a checksum in
// its metadata. docs/formats.md describes it.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "csrc/base/tensor.h"
#include "csrc/files/errors.h"
#include "csrc/files/input_file.h"
#include "csrc/storage/json.h"

namespace fatwood::storage {

using Tensors = std::map<std::string, Tensor>;

struct Format {
  std::string_view kind;
  int version;  // The one that is written, and the newest that is read.

  // From this version on, tensors are aligned, and those of a large file are mapped and not read.
  int mapped_since = INT32_MAX;
};

struct TensorFile {
  Tensors tensors;
  std::string description;

  // Throws if the name is taken.
  void add(const std::string& name, Tensor tensor);

  // Removes a tensor that must be there.
  Tensor take(const std::string& name);
};

// A failure or a kill leaves whatever was at `path`.
void write_tensor_file(const std::string& path, Format format, const TensorFile& file);

TensorFile read_tensor_file(files::InputFile& input, Format format);

// Any safetensors file, whoever wrote it.
Tensors read_safetensors(const std::string& path);

// Calls `read`, and puts the path before the message of a FormatError.
template <typename Read>
auto reading(const std::string& path, Read read) {
  try {
    return read();
  } catch (const files::FormatError& error) {
    throw files::FormatError("Cannot load " + shown(path) + ". " + error.what());
  }
}

}  // namespace fatwood::storage
