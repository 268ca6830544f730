// Splits, joins, copies and sums tensors across the devices of one process. No result shares memory
// with an input, and none records a gradient. A CUDA device must have its index.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

namespace fatwood::comm {

using Tensors = std::vector<at::Tensor>;
using Devices = std::vector<c10::Device>;

// With NCCL, on the current streams. The tensors are contiguous, and each is on a GPU of its own.
// The first is copied into the others.
void broadcast_among(const Tensors& tensors);

// The same for their sum, which goes to a tensor on one of those GPUs.
void reduce_among(const Tensors& tensors, const at::Tensor& sum);

// With no `sizes`, the pieces differ by at most 1, and the larger come first. `streams` is empty,
// or has an entry for each device.
Tensors scatter(const at::Tensor& tensor, const Devices& devices,
                const std::optional<std::vector<int64_t>>& sizes, int64_t dim,
                const std::vector<std::optional<c10::Stream>>& streams);

at::Tensor gather(const Tensors& tensors, c10::Device device, int64_t dim);

// The indices of the tensors that travel together: those of one type and device, up to `limit`
// bytes. A larger tensor travels alone.
std::vector<std::vector<size_t>> buckets_of(const Tensors& tensors, int64_t limit);

// For each device, a copy of each tensor.
std::vector<Tensors> broadcast(const Tensors& tensors, const Devices& devices, int64_t limit);

// The sums of the lists' first tensors, of their second, and so on.
Tensors reduce_add(const std::vector<Tensors>& lists, c10::Device device, int64_t limit);

}  // namespace fatwood::comm
