#include "csrc/kernels/spatial/pass.h"

#include "csrc/base/threads.h"
#include "csrc/kernels/spatial/patches.h"

namespace fatwood::kernels {
namespace {

constexpr int64_t kPlacedRows = 8 * kStripRows;  // They are still in the cache as they are placed.

// The product's columns lie in sheets: one for each group of each image.
class Sheets {
 public:
  Sheets(const Pass& pass, const PassTensors& tensors)
      : pass_(pass),
        tensors_(tensors),
        panel_(panel_width()),
        taps_(pass.taps()),
        step_(pass.block_channels()) {
    // Small planes would leave much of a panel empty, so their images share a sheet. That costs a
    // copy of the result, which takes about as long as six more steps of depth.
    const int64_t places = pass.out_plane();
    const bool joins =
        pass.images > 1 && (round_up(places, panel_) - places) * pass.channels * taps_ > 6 * places;
    is_direct_ = !joins && places == pass.result_plane;
    sheets_ = joins ? 1 : pass.images;
    columns_ = joins ? pass.images * places : places;
    sheet_panels_ = pieces_of(columns_, panel_);
    const int64_t fitting = kBlockDepth * kBlockColumns / (step_ * taps_);
    block_panels_ = std::min(fitting, 2 * kBlockColumns) / panel_ + 1;
  }

  int64_t panels() const { return pass_.groups * sheets_ * sheet_panels_; }

  // Some panels, counted through all sheets, for some filters of each group.
  void compute(int64_t begin, int64_t end, int64_t top, int64_t bottom) const {
    const int64_t pitch = block_panels_ * panel_, depth = step_ * taps_;
    const bool is_deep = step_ < pass_.channels;
    const Scratch packed(depth * pitch);
    const Scratch sums(is_direct_ ? 0 : pitch * (is_deep ? bottom - top : kPlacedRows));
    Patches patches(pass_, tensors_.input);
    for (int64_t at = begin, taken; at < end; at += taken) {
      const int64_t sheet = at / sheet_panels_ % sheets_, group = at / sheet_panels_ / sheets_;
      taken = even_step(std::min(end - at, sheet_panels_ - at % sheet_panels_), block_panels_);
      const int64_t first = at % sheet_panels_ * panel_;
      const int64_t count = std::min(taken * panel_, columns_ - first);
      patches.select(sheet * columns_ + first, count, panel_, depth * panel_);
      for (int64_t channel = 0; channel < pass_.channels; channel += step_) {
        const int64_t channels = std::min(step_, pass_.channels - channel);
        patches.write(group * pass_.channels + channel, channels, packed.data());
        const bool places_now = !is_direct_ && channel + channels == pass_.channels;
        const int64_t height = places_now ? kPlacedRows : bottom - top;
        for (int64_t row = top; row < bottom; row += height) {
          const int64_t filter = group * pass_.filters + row;
          Block block{{},
                      packed.data(),
                      depth,
                      {},
                      nullptr,
                      is_direct_ ? columns_ : pitch,
                      std::min(height, bottom - row),
                      count,
                      channels * taps_};
          block.out = is_direct_ ? plane_of(sheet, filter) + first
                                 : sums.data() + (is_deep ? (row - top) * pitch : 0);
          block.start = channel > 0     ? block.so_far()
                        : tensors_.bias ? Matrix{tensors_.bias + filter, 1, 0}
                                        : Matrix{};
          find_weights(group, row, channel, block);
          multiply_block(block);
          if (places_now) {
            place(block, filter, sheet * columns_ + first);
          }
        }
      }
    }
  }

 private:
  float* plane_of(int64_t image, int64_t filter) const {
    return tensors_.out + (image * pass_.groups * pass_.filters + filter) * pass_.result_plane;
  }

  void find_weights(int64_t group, int64_t row, int64_t channel, Block& block) const {
    const int64_t depth = pass_.channels * taps_;
    if (!tensors_.has_strips) {
      block.a = {tensors_.weights + (group * pass_.filters + row) * depth + channel * taps_, depth,
                 1};
      return;
    }
    block.a.data =
        tensors_.weights + (group * depth + channel * taps_) * pass_.strip_rows() + row * block.k;
    block.has_strips = true;
    const uintptr_t step =
        pieces_of(kStripRows * sizeof(float), std::max<int64_t>(block.n / panel_, 1));
    block.ahead = {reinterpret_cast<uintptr_t>(block.a.data + kStripRows * block.k), step, block.m};
  }

  // Copies a block's result to the planes of the filters from `filter` on.
  void place(const Block& block, int64_t filter, int64_t first) const {
    const int64_t places = pass_.out_plane(), height = pass_.axes[1].out, width = pass_.axes[2].out;
    const bool is_whole = places == pass_.result_plane;
    const int64_t line = is_whole ? places : width, step = is_whole ? 1 : pass_.strides[2];
    struct Piece {
      float* to;
      int64_t length;
    };
    SmallVector<Piece, 64> pieces;
    for (int64_t done = 0; done < block.n; done += pieces.back().length) {
      const int64_t at = (first + done) % places, y = at / width;
      pieces.push_back({plane_of((first + done) / places, filter) + pass_.offset +
                            y / height * pass_.strides[0] + y % height * pass_.strides[1] +
                            at % width * pass_.strides[2],
                        std::min(block.n - done, line - at % line)});
    }
    for (int64_t row = 0; row < block.m; ++row) {
      const float* from = block.out + row * block.out_stride;
      for (const auto [start, length] : pieces) {
        float* const to = start + row * pass_.result_plane;
        if (step == 1) {
          std::copy_n(from, length, to);
        } else {
          for (int64_t j = 0; j < length; ++j) {
            to[j * step] = from[j];
          }
        }
        from += length;
      }
    }
  }

  const Pass& pass_;
  const PassTensors& tensors_;
  int64_t panel_, taps_, step_;
  int64_t sheets_, columns_, sheet_panels_, block_panels_;
  bool is_direct_;  // Whether tiles write to the result itself.
};

}  // namespace

void run(const Pass& pass, const PassTensors& tensors) {
  const Sheets sheets(pass, tensors);
  const int64_t panels = sheets.panels(), strips = pieces_of(pass.filters, kStripRows);
  const int64_t cost = panel_width() * pass.channels * pass.taps() * (pass.filters + 16) / 4;
  const int64_t wanted = panels < grain(cost) ? 1 : panels * strips;
  const int64_t threads = in_parallel_region() ? 1 : std::min(wanted, thread_count());

  // Threads that share columns each pack them, and those that share filters each read them.
  int64_t bands = 1;
  while (bands < threads &&
         (threads % bands || (panels < 8 * (threads / bands) && strips >= 8 * bands))) {
    ++bands;
  }
  const int64_t slices = threads / bands;
  parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t band = part % bands, slice = part / bands;
      const int64_t top = strips * band / bands * kStripRows;
      const int64_t bottom = std::min(strips * (band + 1) / bands * kStripRows, pass.filters);
      if (top < bottom) {
        sheets.compute(panels * slice / slices, panels * (slice + 1) / slices, top, bottom);
      }
    }
  });
}

}  // namespace fatwood::kernels
