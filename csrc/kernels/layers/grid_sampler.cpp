// Samples images at the points of a grid, whose coordinates run from -1 to 1.
#include "csrc/kernels/layers/cubic.h"
#include "csrc/kernels/layers/loops.h"
#include "csrc/kernels/layers/staging.h"
#include "csrc/kernels/registry.h"

namespace fatwood::kernels {
namespace {

enum Mode { kLinear, kNearest, kCubic };  // In torch's order, as is the padding.
enum Padding { kZeros, kBorder, kReflection };

struct Tap {
  int64_t from;  // Negative outside the image.
  double weight;
  double slope;  // Of the weight, by the grid's coordinate.
};

// The arguments that both passes share, from `input` on.
struct Sampler {
  Sampler(const Call& call, size_t first)
      : input(call[first].tensor()),
        grid(call[first + 1].tensor()),
        mode(call[first + 2].integer()),
        padding(call[first + 3].integer()),
        aligns_corners(call[first + 4].boolean()) {
    FATWOOD_CHECK(
        input.dim() == 4 && grid.dim() == 4 && grid.size(0) == input.size(0) && grid.size(3) == 2 &&
            grid.type() == input.type() && input.size(2) > 0 && input.size(3) > 0,
        "The images ", describe(input), " cannot be sampled at the grid ", describe(grid), ".");
    FATWOOD_CHECK(mode >= kLinear && mode <= kCubic && padding >= kZeros && padding <= kReflection,
                  "Grid sampling has no mode ", mode, " with the padding ", padding, ".");
    sizes = {input.size(0), input.size(1), grid.size(1), grid.size(2)};
    height = input.size(2), width = input.size(3);
  }

  // Moves a position into the image if the padding says so, and multiplies `slope` to match.
  double confine(double position, int64_t length, double& slope) const {
    if (padding == kReflection) {
      const double low = aligns_corners ? 0 : -0.5, span = length - aligns_corners;
      const double along = std::fmod(std::abs(position - low), 2 * span);
      slope *= (position < low) == (along > span) ? 1 : -1;
      position = low + std::min(along, 2 * span - along);
    }
    if (padding == kZeros || (position > 0 && position < length - 1)) {
      return position;
    }
    slope = 0;
    return position > 0 ? length - 1 : 0;  // A NaN too is at 0.
  }

  // Returns how many taps there are along one axis.
  [[gnu::noinline]] int taps_at(double coordinate, int64_t length, Tap* taps) const {
    double slope = (length - aligns_corners) * 0.5;
    const double shift = aligns_corners ? 0 : 0.5;
    // In the input's precision, which decides a tie between two pixels as it does in torch.
    double position = input.type() == Type::kFloat64
                          ? (coordinate + 1) * slope - shift
                          : static_cast<float>(static_cast<float>(coordinate + 1) * slope - shift);
    position = mode == kCubic ? position : confine(position, length, slope);
    const double below = mode == kNearest ? std::nearbyint(position) : std::floor(position);
    const int count = mode == kNearest ? 1 : mode == kLinear ? 2 : 4;
    FATWOOD_SCALAR
    for (int tap = 0; tap < count; ++tap) {
      const int step = tap - (mode == kCubic);
      const double distance = std::abs(position - below - step), sign = step > 0 ? -slope : slope;
      double unused = 0;
      const double pixel = mode == kCubic ? confine(below + step, length, unused) : below + step;
      const int64_t from = pixel >= 0 && pixel < length ? static_cast<int64_t>(pixel) : -1;
      taps[tap] = mode == kNearest  ? Tap{from, 1, 0}
                  : mode == kLinear ? Tap{from, 1 - distance, -sign}
                                    : Tap{from, cubic(distance), cubic_slope(distance) * sign};
    }
    return count;
  }

  const Tensor &input, &grid;
  int64_t mode, padding;
  bool aligns_corners;
  Sizes sizes;  // Of the result.
  int64_t height, width;
};

// The pixels around one point of the grid.
struct Patch {
  Patch(const Sampler& sampler, double x, double y)
      : width(sampler.width), count(sampler.taps_at(x, width, across)) {
    sampler.taps_at(y, sampler.height, down);
  }

  // Calls `visit(place, column, row)` for those that are inside the image.
  template <typename Visit>
  void for_pixels(Visit visit) const {
    for (const Tap& row : std::span(down, count)) {
      FATWOOD_SCALAR
      for (const Tap& column : std::span(across, count)) {
        if ((row.from | column.from) >= 0) {
          visit(row.from * width + column.from, column, row);
        }
      }
    }
  }

  // What a sum starts from: 0, or NaN for a point that is not finite.
  double start() const { return across[0].weight * down[0].weight * 0; }

  Tap across[4], down[4];
  int64_t width;
  int count;
};

template <typename T>
void sample(const Sampler& sampler, const T* images, const T* grid, T* out) {
  const int64_t channels = sampler.sizes[1], points = sampler.sizes[2] * sampler.sizes[3];
  const int64_t size = sampler.height * sampler.width;
  const auto body = [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) {
      const Patch patch(sampler, grid[2 * point], grid[2 * point + 1]);
      const int64_t first = point / points * channels, own = point % points;
      for (int64_t plane = first; plane < first + channels; ++plane) {
        double sum = patch.start();
        patch.for_pixels([&](int64_t place, const Tap& column, const Tap& row) {
          sum += images[plane * size + place] * (column.weight * row.weight);
        });
        out[plane * points + own] = static_cast<T>(sum);
      }
    }
  };
  parallel_for(0, sampler.sizes[0] * points, grain(channels * 16), body);
}

// Each thread owns some images, so the order of the sums does not depend on them.
template <typename T>
void differentiate(const Sampler& sampler, const T* gradients, const T* images, const T* grid,
                   T* of_images, T* of_grid) {
  const int64_t channels = sampler.sizes[1], points = sampler.sizes[2] * sampler.sizes[3];
  const int64_t size = sampler.height * sampler.width;
  parallel_for(0, sampler.sizes[0], grain(channels * points), [&](int64_t begin, int64_t end) {
    if (of_images) {
      std::fill(of_images + begin * channels * size, of_images + end * channels * size, 0);
    }
    for (int64_t point = begin * points; point < end * points; ++point) {
      const Patch patch(sampler, grid[2 * point], grid[2 * point + 1]);
      const int64_t first = point / points * channels, own = point % points;
      double along_x = patch.start(), along_y = along_x;
      for (int64_t plane = first; plane < first + channels; ++plane) {
        const double given = gradients[plane * points + own];
        patch.for_pixels([&](int64_t place, const Tap& column, const Tap& row) {
          const double product = given * images[plane * size + place];
          along_x += product * column.slope * row.weight;
          along_y += product * column.weight * row.slope;
          if (of_images) {
            of_images[plane * size + place] += static_cast<T>(given * column.weight * row.weight);
          }
        });
      }
      of_grid[2 * point] = sampler.mode == kNearest ? 0 : static_cast<T>(along_x);
      of_grid[2 * point + 1] = sampler.mode == kNearest ? 0 : static_cast<T>(along_y);
    }
  });
}

bool grid_sampler(Call& call) {
  const Sampler sampler(call, 0);
  Staging staging(call, sampler.input.type());
  const auto images = staging.read(&sampler.input), grid = staging.read(&sampler.grid);
  const auto out = staging.write(0, sampler.sizes, sampler.input.type());
  staging.is_double() ? sample<double>(sampler, images, grid, out)
                      : sample<float>(sampler, images, grid, out);
  return staging.finish();
}

bool grid_sampler_backward(Call& call) {
  const Sampler sampler(call, 1);
  const Tensor &gradient = call[0].tensor(), &input = sampler.input;
  if (gradient.sizes() != sampler.sizes) {
    return call.refuse("A result of shape ", Ints(sampler.sizes), " cannot have the gradient ",
                       describe(gradient), ".");
  }
  Staging staging(call, input.type());
  const auto run = [&](auto* loops) {
    loops(sampler, staging.read(&gradient), staging.read(&input), staging.read(&sampler.grid),
          staging.write_if_wanted(0, input.sizes(), input.type()),
          staging.write(1, sampler.grid.sizes(), input.type()));
  };
  staging.is_double() ? run(differentiate<double>) : run(differentiate<float>);
  return staging.finish();
}

const Registration rows{
    {"aten::grid_sampler_2d", 5, kFloats, grid_sampler},
    {"aten::grid_sampler_2d_backward", 7, kFloats, grid_sampler_backward},
};

}  // namespace
}  // namespace fatwood::kernels
