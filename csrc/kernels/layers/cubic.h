// Keys' cubic convolution kernel, with torch's a = -0.75. A distance is from 0 to 2.
#pragma once

namespace fatwood::kernels {

inline constexpr double kCubicA = -0.75;

inline double cubic(double distance) {
  return distance <= 1 ? ((kCubicA + 2) * distance - (kCubicA + 3)) * distance * distance + 1
                       : (((distance - 5) * distance + 8) * distance - 4) * kCubicA;
}

inline double cubic_slope(double distance) {
  return distance <= 1 ? (3 * (kCubicA + 2) * distance - 2 * (kCubicA + 3)) * distance
                       : ((3 * distance - 10) * distance + 8) * kCubicA;
}

}  // namespace fatwood::kernels
