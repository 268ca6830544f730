#include "csrc/kernels/rows.h"

#include <atomic>

namespace fatwood::kernels {

void share_large_ranges(int64_t count, int64_t grain, int64_t least, RangeWork work) {
  constexpr int64_t kMostOfThread = 8;
  const int64_t threads = in_parallel_region() ? 1 : thread_count();
  const int64_t each = count / std::max(grain > 1 ? 4 * grain : 1, least) / threads;
  if (threads == 1 || each < 2) {
    return parallel_for(0, count, grain, work);
  }
  const int64_t ranges = std::min(each, kMostOfThread) * threads;
  const auto start = [=](int64_t range) {
    return count / ranges * range + count % ranges * range / ranges;
  };
  share(ranges, [&](int64_t range) { work(start(range), start(range + 1)); });
}

template <typename T>
bool is_moderate(const T* values, int64_t rows, int64_t columns, int64_t pitch) {
  std::atomic<bool> is_so = true;
  for_ranges(rows, columns, [=, is_so = &is_so](int64_t begin, int64_t end) FATWOOD_LAMBDA {
    const bool is_one_run = pitch == columns;
    const int64_t count = is_one_run ? (end - begin) * columns : columns;
    int32_t most = 0;
    for (int64_t row = begin; row < (is_one_run ? begin + 1 : end); ++row) {
      FATWOOD_VECTORISE_SHORT
      for (int64_t i = 0; i < count; ++i) {
        most = std::max<int32_t>(most, ops::bits_of(values[row * pitch + i]) & INT32_MAX);
      }
    }
    if (!(ops::float_of(most) < 0x1p40f)) {
      *is_so = false;
    }
  });
  return is_so;
}

template bool is_moderate(const float*, int64_t, int64_t, int64_t);
template bool is_moderate(const BFloat16*, int64_t, int64_t, int64_t);

}  // namespace fatwood::kernels
