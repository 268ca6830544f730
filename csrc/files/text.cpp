#include "csrc/files/text.h"

#include <cstdint>
#include <cstdio>

namespace fatwood::files {
namespace {

struct Character {
  uint32_t code;
  std::string_view bytes;
  bool valid;
};

// Removes the first character, or the first byte if that begins none.
Character take(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  bool valid = size <= text.size() && (lead < 0x80 || (lead >= 0xC0 && lead < 0xF8));
  uint32_t code = size == 1 ? lead : lead & (0x7F >> size);
  for (size_t i = 1; valid && i < size; ++i) {
    valid = (text[i] & 0xC0) == 0x80;
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  valid = valid && code >= kLeast[size] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  const Character result{valid ? code : lead, text.substr(0, valid ? size : 1), valid};
  text.remove_prefix(result.bytes.size());
  return result;
}

std::string escape(const char* format, uint32_t code) {
  char text[16];
  std::snprintf(text, sizeof text, format, code);
  return text;
}

// Controls, separators of lines, and changes of direction.
bool steers(uint32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

size_t width_of(uint32_t code) {
  constexpr uint32_t kWide[][2] = {{0x1100, 0x115F},  {0x2E80, 0xA4CF}, {0xAC00, 0xD7A3},
                                   {0xF900, 0xFAFF},  {0xFF01, 0xFF60}, {0x1F300, 0x1FAFF},
                                   {0x20000, 0x3FFFF}};
  for (const auto& [first, last] : kWide) {
    if (code >= first && code <= last) {
      return 2;
    }
  }
  const bool combines = code >= 0x300 && code < 0x370;
  return combines ? 0 : 1;
}

}  // namespace

std::string valid_utf8(std::string_view bytes) {
  std::string result;
  while (!bytes.empty()) {
    const Character next = take(bytes);
    result += next.valid ? std::string(next.bytes) : escape("\\x%02x", next.code);
  }
  return result;
}

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char byte : text) {
    if (static_cast<uint8_t>(byte) < 0x20) {
      result += escape("\\u%04x", byte);
      continue;
    }
    if (byte == '"' || byte == '\\') {
      result += '\\';
    }
    result += byte;
  }
  return result + '"';
}

std::string printable(std::string_view bytes, size_t columns) {
  constexpr std::string_view kCut = "...";
  std::string result;
  size_t width = 0, fits = 0;
  while (!bytes.empty()) {
    const Character next = take(bytes);
    std::string shown(next.bytes);
    if (next.code == '\n' || next.code == '\t') {
      shown = next.code == '\n' ? "\\n" : "\\t";
    } else if (!next.valid || steers(next.code)) {
      shown = escape(next.code < 0x100 ? "\\x%02x" : "\\u%04x", next.code);
    }
    width += terminal_width(shown);
    if (width > columns) {
      return result.substr(0, fits).append(kCut);
    }
    result += shown;
    fits = width + kCut.size() <= columns ? result.size() : fits;
  }
  return result;
}

size_t terminal_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    width += width_of(take(text).code);
  }
  return width;
}

}  // namespace fatwood::files
