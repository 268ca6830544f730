#pragma once

#include <cstdint>
#include <ostream>

namespace fatwood {

// Where a tensor lives. The default is the CPU.
struct Device {
  // kOther is any device that no program runs on.
  enum class Kind : uint8_t { kCpu, kCuda, kOther };

  bool is_cpu() const { return kind == Kind::kCpu; }
  bool is_cuda() const { return kind == Kind::kCuda; }
  bool operator==(const Device&) const = default;

  Kind kind = Kind::kCpu;
  int8_t index = -1;  // Of a GPU.
};

inline constexpr Device kCpu;

inline std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cuda() ? out << "cuda:" << int{device.index}
                          : out << (device.is_cpu() ? "cpu" : "another kind of device");
}

}  // namespace fatwood
