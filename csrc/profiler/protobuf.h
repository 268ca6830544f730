// The part of protobuf's wire format that Perfetto's traces need. The library itself would clash
// with the copy inside libtorch.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "csrc/files/errors.h"

namespace fatwood::profiler::protobuf {

enum Type { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

class Writer {
 public:
  void number(int field, uint64_t value) {
    reserve(2 * kMaxVarint);
    varint(field << 3 | kVarint);
    varint(value);
  }

  void fixed64(int field, uint64_t value) {
    reserve(kMaxVarint);
    varint(field << 3 | kFixed64);
    raw({reinterpret_cast<const char*>(&value), sizeof value});
  }

  void text(int field, std::string_view value) {
    message(field, [&] { raw(value); });
  }

  // `fill` writes the message's fields.
  template <typename Function>
  void message(int field, Function fill) {
    reserve(kMaxVarint);
    varint(field << 3 | kBytes);
    // The length comes first, and nearly always takes one byte.
    const size_t start = ++size_;
    fill();
    const size_t length = size_ - start;
    size_t extra = 0;
    for (size_t rest = length >> 7; rest; rest >>= 7) {
      ++extra;
    }
    if (extra) {
      reserve(extra);
      std::memmove(&buffer_[start + extra], &buffer_[start], length);
    }
    size_ = start - 1;
    varint(length);
    size_ += length;
  }

  void raw(std::string_view bytes) {
    reserve(bytes.size());
    size_ += bytes.copy(&buffer_[size_], bytes.size());
  }

  std::string_view bytes() const { return {buffer_.data(), size_}; }
  void clear() { size_ = 0; }

 private:
  static constexpr size_t kMaxVarint = 10;

  void reserve(size_t more) {
    if (size_ + more > buffer_.size()) {
      buffer_.resize(2 * (size_ + more));
    }
  }

  void varint(uint64_t value) {
    char* const start = buffer_.data();
    char* place = start + size_;
    for (; value >= 0x80; value >>= 7) {
      *place++ = static_cast<char>(value | 0x80);
    }
    *place++ = static_cast<char>(value);
    size_ = place - start;
  }

  std::string buffer_;
  size_t size_ = 0;
};

struct Field {
  uint64_t number;
  uint64_t value;            // Of a varint.
  std::string_view content;  // Of text or a message.
  std::string_view whole;
};

template <typename Function>
void for_each_field(std::string_view rest, Function function) {
  const auto take = [&](uint64_t size) {
    if (size > rest.size()) {
      throw files::FormatError("it ends too early");
    }
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  };
  const auto varint = [&] {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) {
        return value;
      }
    }
    throw files::FormatError("a number is too long");
  };
  while (!rest.empty()) {
    const char* const start = rest.data();
    const uint64_t tag = varint(), type = tag & 7;
    Field field{tag >> 3, 0, {}, {}};
    if (type == kVarint) {
      field.value = varint();
    } else if (type == kBytes) {
      field.content = take(varint());
    } else if (type == kFixed64 || type == kFixed32) {
      take(type == kFixed64 ? 8 : 4);
    } else {
      throw files::FormatError("a field has an unknown type");
    }
    field.whole = {start, static_cast<size_t>(rest.data() - start)};
    function(field);
  }
}

}  // namespace fatwood::profiler::protobuf
