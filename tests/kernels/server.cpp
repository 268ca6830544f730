// Serves caller.h over its standard streams, so that only the kernels run under an emulator, and
// not their oracle. remote.py is the other end. A message is a count of parts, each after its size.
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "csrc/base/host.h"
#include "tests/expect.h"
#include "tests/kernels/caller.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

namespace {

using Message = std::vector<std::string>;

// The copies of the caller's memory, by its address there.
std::map<std::string, std::shared_ptr<fatwood::Memory>> copies;

template <typename T>
T as(const std::string& part) {
  T value;
  EXPECT(part.size() == sizeof value);
  std::memcpy(&value, part.data(), sizeof value);
  return value;
}

template <typename T>
std::string part_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string contents_of(const void* data, size_t bytes) {
  return bytes ? std::string(static_cast<const char*>(data), bytes) : "";
}

bool receive(Message& message) {
  uint64_t size = 0;
  if (std::fread(&size, sizeof size, 1, stdin) != 1) {
    return false;
  }
  message.assign(size, "");
  for (std::string& part : message) {
    EXPECT(std::fread(&size, sizeof size, 1, stdin) == 1);
    part.resize(size);
    EXPECT(std::fread(part.data(), 1, size, stdin) == size);
  }
  return true;
}

void send(const Message& message) {
  std::fwrite(part_of<uint64_t>(message.size()).data(), 8, 1, stdout);
  for (const std::string& part : message) {
    std::fwrite(part_of<uint64_t>(part.size()).data(), 8, 1, stdout);
    std::fwrite(part.data(), 1, part.size(), stdout);
  }
  std::fflush(stdout);
}

void push(const Message& m) {
  std::shared_ptr<fatwood::Memory>& copy = copies[m[1]];
  if (!copy) {
    copy = fatwood::host().allocate(m[2].size());
    m[2].copy(static_cast<char*>(copy->mutable_data()), m[2].size());
  }
  std::vector<int64_t> sizes(as<int64_t>(m[4]) + 1), strides(sizes.size());
  m[5].copy(reinterpret_cast<char*>(sizes.data()), m[5].size());
  m[6].copy(reinterpret_cast<char*>(strides.data()), m[6].size());
  push_tensor(copy->mutable_data(), copy->bytes(), m[3].c_str(), as<int64_t>(m[4]), sizes.data(),
              strides.data(), as<int64_t>(m[7]), as<bool>(m[8]));
}

// Its outcome, and then each copy's address and contents.
Message run(const Message& m) {
  Message answer{call(m[1].c_str(), as<bool>(m[2]), m[3].c_str(), as<uint64_t>(m[4]))};
  for (const auto& [address, copy] : copies) {
    answer.insert(answer.end(), {address, contents_of(copy->data(), copy->bytes())});
  }
  return answer;
}

// Its type, its words, and the address of the memory that it shares, or else its own contents.
Message result(int64_t index) {
  int64_t words[132] = {};
  const char* const type = result_tensor(index, words);
  const auto* const data = reinterpret_cast<const void*>(words[0]);
  for (const auto& [address, copy] : copies) {
    if (type && words[1] && copy->data() == data) {
      return {type, part_of(words), address, ""};
    }
  }
  return type ? Message{type, part_of(words), "", contents_of(data, words[1])} : Message{};
}

}  // namespace

int main() {
#ifdef _WIN32
  _setmode(0, _O_BINARY);
  _setmode(1, _O_BINARY);
#endif
  Message m;
  const std::map<std::string, std::function<void()>> functions{
      {"reset", [] { reset(), copies.clear(); }},
      {"set_threads", [&] { set_threads(as<int64_t>(m[1])); }},
      {"push_none", push_none},
      {"push_bool", [&] { push_bool(as<bool>(m[1])); }},
      {"push_integer", [&] { push_integer(as<int64_t>(m[1])); }},
      {"push_real", [&] { push_real(as<double>(m[1])); }},
      {"push_type", [&] { push_type(m[1].c_str()); }},
      {"push_device", push_device},
      {"push_text", [&] { push_text(m[1].c_str()); }},
      {"push_tensor", [&] { push(m); }},
      {"join_list", [&] { join_list(as<int64_t>(m[1])); }},
      // Only these answer.
      {"instruction_set", [] { send({std::to_string(instruction_set())}); }},
      {"arm_dots", [] { send({std::to_string(arm_dots())}); }},
      {"rows", [] { send({rows()}); }},
      {"call", [&] { send(run(m)); }},
      {"result_tensor", [&] { send(result(as<int64_t>(m[1]))); }},
      {"result_number", [&] { send({part_of(result_number(as<int64_t>(m[1])))}); }},
  };
  while (receive(m)) {
    functions.at(m[0])();
  }
}
