#pragma once

#include <cstdint>
#include <ostream>

namespace fatwood {

// Where a tensor lives. The default is the CPU.
struct Device {
  // No program runs on the last two.
  enum class Kind : uint8_t { kCpu, kCuda, kMeta, kOther };

  bool is_cpu() const { return kind == Kind::kCpu; }
  bool is_cuda() const { return kind == Kind::kCuda; }
  bool operator==(const Device&) const = default;

  Kind kind = Kind::kCpu;
  int8_t index = -1;  // Of a GPU.
};

inline constexpr Device kCpu;

inline std::ostream& operator<<(std::ostream& out, Device device) {
  constexpr const char* kNames[] = {"cpu", "cuda", "meta", "another kind of device"};
  out << kNames[static_cast<int>(device.kind)];
  return device.is_cuda() ? out << ':' << int{device.index} : out;
}

}  // namespace fatwood
