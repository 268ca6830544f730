// Makes users' text safe to write.
#pragma once

#include <string>
#include <string_view>

namespace fatwood::files {

// The same text, with each byte that is not UTF-8 written as \xNN.
std::string valid_utf8(std::string_view bytes);

// A JSON string, with its quotes. `text` is UTF-8.
std::string json_string(std::string_view text);

// One line of at most `columns` for a terminal, with escapes for whatever would steer it.
std::string printable(std::string_view bytes, size_t columns = 200);

// The columns that a result of `printable` takes.
size_t terminal_width(std::string_view text);

}  // namespace fatwood::files
