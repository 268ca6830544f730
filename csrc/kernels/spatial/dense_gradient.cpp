// The weights' gradient is the product of the output's with the transposed patches.
#include <algorithm>
#include <bit>
#include <numeric>

#include "csrc/base/threads.h"
#include "csrc/kernels/products/blocks.h"
#include "csrc/kernels/products/panels.h"
#include "csrc/kernels/spatial/dense.h"
#include "csrc/kernels/spatial/patches.h"

namespace fatwood::kernels::dense {
namespace {

// Few weights give threads too little to share, so their sums are cut into parts. The sizes alone
// decide how.
constexpr int64_t kMostParts = 16, kFloatsOfParts = 1 << 18;

// Patches are transposed while they are in the L1 cache, this many places at a time.
constexpr int64_t kStagedPlaces = 32;

// As panels with a row for each of `depth` places, and a column for each tap of each channel.
void pack_patches(Patches& patches, int64_t first, int64_t depth, int64_t channel, int64_t channels,
                  int64_t columns, float* lines, float* packed) {
  const int64_t panel = panel_width();
  for (int64_t done = 0; done < depth; done += kStagedPlaces) {
    const int64_t places = std::min(kStagedPlaces, depth - done);
    patches.select(first + done, places, kStagedPlaces, panel);
    patches.write(channel, channels, lines);
    for (int64_t j = 0; j < columns; j += panel) {
      pack_panels({lines + j * kStagedPlaces, 1, kStagedPlaces}, places,
                  std::min(panel, columns - j), packed + j * depth + done * panel);
    }
  }
}

// From [images, filters, places] to [filters, images, places].
void join_images(const Convolution& c, const float* gradient, float* to) {
  const int64_t filters = c.groups * c.filters, places = c.out_plane();
  parallel_for(0, filters, grain(c.images * places), [&](int64_t begin, int64_t end) {
    for (int64_t image = 0; image < c.images; ++image) {
      for (int64_t filter = begin; filter < end; ++filter) {
        std::copy_n(gradient + (image * filters + filter) * places, places,
                    to + (filter * c.images + image) * places);
      }
    }
  });
}

void add_parts(const float* others, int64_t count, int64_t size, float* out) {
  parallel_for(0, count ? size : 0, grain(count), [&](int64_t begin, int64_t end) {
    for (const float* part = others; part < others + count * size; part += size) {
      std::transform(out + begin, out + end, part + begin, out + begin, std::plus());
    }
  });
}

}  // namespace

void weight_gradient(const Convolution& c, const float* input, const float* gradient, float* out) {
  const int64_t panel = panel_width(), places = c.out_plane(), taps = c.taps();
  const int64_t width = c.channels * taps, size = c.groups * c.filters * width;

  // Small planes would make shallow blocks, so their images share one sheet of places.
  const bool joins = c.images > 1 && places < kBlockDepth / 2;
  const int64_t sheets = joins ? 1 : c.images, length = joins ? c.images * places : places;
  const Scratch joined(joins ? c.groups * c.filters * length : 0);
  if (joins) {
    join_images(c, gradient, joined.data());
    gradient = joined.data();
  }
  const int64_t depth = even_step(length, kBlockDepth, 16), sheet_blocks = pieces_of(length, depth);
  const int64_t blocks = sheets * sheet_blocks;
  const int64_t parts = std::bit_floor<uint64_t>(
      std::clamp<int64_t>(kFloatsOfParts / size, 1, std::min(kMostParts, blocks)));
  const Scratch others((parts - 1) * size);

  // A block's channels fill whole panels, if few enough do.
  const int64_t unit = panel / std::gcd(panel, taps);
  const int64_t most = std::max<int64_t>(1, kBlockColumns / taps);
  const int64_t step = std::min(c.channels, even_step(c.channels, most, unit <= most ? unit : 1));
  const int64_t slices = pieces_of(c.channels, step), tasks = c.groups * parts * slices;
  const int64_t strips = pieces_of(c.filters, kStripRows), threads = thread_count();
  const int64_t bands =
      tasks >= 8 * threads ? 1
                           : std::clamp<int64_t>(strips / 8, 1, threads / std::gcd(threads, tasks));
  const bool is_in_place = c.is_pointwise() && !joins;
  const int64_t cost = std::min<int64_t>(sheets * length / parts, 1 << 20) *
                       std::min<int64_t>(step * taps * (c.filters + 16), 1 << 20) / bands / 8;

  parallel_for(0, tasks * bands, grain(cost), [&](int64_t begin, int64_t end) {
    const Scratch packed(depth * round_up(step * taps, panel));
    const Scratch lines(is_in_place ? 0 : step * taps * kStagedPlaces);
    Patches patches(c, input);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t band = index / tasks, task = index % tasks;
      const int64_t group = task / slices / parts, part = task / slices % parts;
      const int64_t top = strips * band / bands * kStripRows, filter = group * c.filters + top;
      const int64_t rows = std::min(strips * (band + 1) / bands * kStripRows, c.filters) - top;
      const int64_t channel = task % slices * step, channels = std::min(step, c.channels - channel);
      float* const sums =
          (part ? others.data() + (part - 1) * size : out) + filter * width + channel * taps;
      const int64_t first_block = blocks * part / parts;
      for (int64_t at = first_block; at < blocks * (part + 1) / parts; ++at) {
        const int64_t sheet = at / sheet_blocks, first = at % sheet_blocks * depth;
        const int64_t k = std::min(depth, length - first), plane = group * c.channels + channel;
        if (is_in_place) {
          const float* const from =
              input + (sheet * c.groups * c.channels + plane) * places + first;
          pack_panels({from, 1, places}, k, channels, packed.data());
        } else {
          pack_patches(patches, sheet * length + first, k, plane, channels, channels * taps,
                       lines.data(), packed.data());
        }
        multiply_block(
            {{gradient + (sheet * c.groups * c.filters + filter) * length + first, length, 1},
             packed.data(),
             k,
             {at > first_block ? sums : nullptr, width, 1},
             sums,
             width,
             rows,
             channels * taps,
             k});
      }
    }
  });
  add_parts(others.data(), parts - 1, size, out);
}

}  // namespace fatwood::kernels::dense
