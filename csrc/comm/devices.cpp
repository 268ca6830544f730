#include "csrc/comm/devices.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "csrc/comm/nccl.h"
#include "csrc/comm/transport.h"
#include "csrc/libtorch/tensors.h"

namespace fatwood::comm {
namespace {

using Bucket = std::vector<size_t>;
using libtorch::describe;

void follow(c10::Stream later, c10::Stream earlier) {
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

// A contiguous one. Between GPUs it is a peer copy, which torch orders with the current streams of
// both. A copy to the host blocks, since no stream would tell its reader when it is complete.
at::Tensor copy_to(const at::Tensor& tensor, c10::Device device) {
  return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/device.is_cuda(), /*copy=*/true,
                   at::MemoryFormat::Contiguous);
}

// The same for a stream's GPU, without waiting for the work on its current stream.
at::Tensor copy_on(const at::Tensor& tensor, c10::Stream side) {
  const c10::Device device = side.device();
  const c10::Stream current = c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
  if (tensor.device() == device) {
    follow(side, current);
    tensor.record_stream(side);
  }
  at::Tensor result;
  {
    const c10::StreamGuard guard(side);
    result = copy_to(tensor, device);
  }
  follow(current, side);
  result.record_stream(current);
  return result;
}

// NCCL needs several GPUs, and takes each once.
bool suits_nccl(const Devices& devices) {
  return has_nccl() && devices.size() > 1 && std::ranges::all_of(devices, &c10::Device::is_cuda) &&
         std::unordered_set(devices.begin(), devices.end()).size() == devices.size();
}

at::Tensor flatten(const Tensors& tensors, const Bucket& bucket) {
  Tensors parts;
  for (const size_t i : bucket) {
    parts.push_back(tensors[i].reshape(-1));
  }
  return parts.size() == 1 ? parts[0].resolve_conj().resolve_neg().contiguous() : at::cat(parts);
}

// Each result has its own version, so that a write to one does not look like a write to all.
void unflatten(const at::Tensor& flat, const Tensors& like, const Bucket& bucket, Tensors& to) {
  int64_t offset = 0;
  for (const size_t i : bucket) {
    const at::Tensor part = flat.narrow(0, offset, like[i].numel()).view(like[i].sizes());
    to[i] = part.is_inference() ? part : part.variable_data();
    offset += like[i].numel();
  }
}

Tensors copies_of(const at::Tensor& flat, const Devices& devices) {
  const bool uses_nccl = suits_nccl(devices);
  Tensors copies;
  for (const c10::Device device : devices) {
    copies.push_back(uses_nccl && !copies.empty()
                         ? at::empty(flat.sizes(), flat.options().device(device))
                         : copy_to(flat, device));
  }
  if (uses_nccl) {
    broadcast_among(copies);
  }
  return copies;
}

at::Tensor sum_of(const Tensors& flats, c10::Device device) {
  Devices devices;
  for (const at::Tensor& flat : flats) {
    devices.push_back(flat.device());
  }
  if (suits_nccl(devices) && std::ranges::count(devices, device) && nccl().reduces(flats[0])) {
    const at::Tensor sum = at::empty(flats[0].sizes(), flats[0].options().device(device));
    reduce_among(flats, sum);
    return sum;
  }
  at::Tensor sum = copy_to(flats[0], device);
  for (size_t i = 1; i < flats.size(); ++i) {
    sum.add_(devices[i] == device ? flats[i] : copy_to(flats[i], device));
  }
  return sum;
}

std::vector<int64_t> balanced(int64_t length, int64_t count) {
  std::vector<int64_t> sizes(count, length / count);
  std::fill_n(sizes.begin(), length % count, length / count + 1);
  return sizes;
}

}  // namespace

void broadcast_among(const Tensors& tensors) {
  std::vector<Call> calls;
  for (const at::Tensor& tensor : tensors) {
    calls.push_back({.kind = Call::kBroadcast, .to = tensor});
  }
  nccl().run_together(calls);
}

void reduce_among(const Tensors& tensors, const at::Tensor& sum) {
  const int64_t root =
      std::ranges::find(tensors, sum.device(), &at::Tensor::device) - tensors.begin();
  std::vector<Call> calls;
  for (const at::Tensor& tensor : tensors) {
    calls.push_back({.kind = Call::kReduce, .from = tensor, .peer = root});
  }
  calls.at(root).to = sum;
  nccl().run_together(calls);
}

Tensors scatter(const at::Tensor& tensor, const Devices& devices,
                const std::optional<std::vector<int64_t>>& sizes, int64_t dim,
                const std::vector<std::optional<c10::Stream>>& streams) {
  const c10::NoGradGuard no_gradients;
  TORCH_CHECK_VALUE(tensor.dim() > 0, "A scalar cannot be scattered. Broadcast it.");
  TORCH_CHECK_VALUE(!devices.empty(), "There is no device to scatter to. Name at least one.");
  TORCH_CHECK_VALUE((!sizes || sizes->size() == devices.size()) &&
                        (streams.empty() || streams.size() == devices.size()),
                    "There are ", devices.size(), " devices. Give a size and a stream for each, ",
                    "or for none.");
  Tensors pieces =
      tensor.split_with_sizes(sizes ? *sizes : balanced(tensor.size(dim), devices.size()), dim);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::optional<c10::Stream> stream = streams.empty() ? std::nullopt : streams[i];
    TORCH_CHECK_VALUE(!stream || stream->device() == devices[i], "Stream ", i, " belongs to ",
                      stream->device(), ", and its piece goes to ", devices[i], ".");
    pieces[i] = stream && !devices[i].is_cpu() ? copy_on(pieces[i], *stream)
                                               : copy_to(pieces[i], devices[i]);
  }
  return pieces;
}

at::Tensor gather(const Tensors& tensors, c10::Device device, int64_t dim) {
  const c10::NoGradGuard no_gradients;
  TORCH_CHECK_VALUE(!tensors.empty(), "There is nothing to gather. Give at least one tensor.");
  dim = c10::maybe_wrap_dim(dim, tensors[0].dim());
  Tensors pieces;
  for (const at::Tensor& tensor : tensors) {
    bool fits = tensor.dim() == tensors[0].dim() && tensor.dtype() == tensors[0].dtype();
    for (int64_t i = 0; fits && i < tensor.dim(); ++i) {
      fits = i == dim || tensor.size(i) == tensors[0].size(i);
    }
    TORCH_CHECK_VALUE(fits, "Cannot gather ", describe(tensors[0]), " and ", describe(tensor),
                      ". They may differ only in the size of dimension ", dim, ".");
    const at::Tensor piece = tensor.device() == device ? tensor : copy_to(tensor, device);
    pieces.push_back(piece.dim() ? piece : piece.unsqueeze(0));
  }
  return at::cat(pieces, dim);
}

std::vector<Bucket> buckets_of(const Tensors& tensors, int64_t limit) {
  TORCH_CHECK_VALUE(limit >= 0, "The size of a bucket is ", limit, ", and must be at least 0.");
  struct Open {
    size_t bucket;
    int64_t bytes;
  };
  std::map<std::pair<at::ScalarType, std::string>, Open> open;
  std::vector<Bucket> buckets;
  for (size_t i = 0; i < tensors.size(); ++i) {
    TORCH_CHECK_TYPE(tensors[i].layout() == at::kStrided, "Tensor ", i,
                     " is sparse. Make it dense.");
    const int64_t bytes = tensors[i].nbytes();
    const auto [found, is_new] =
        open.try_emplace({tensors[i].scalar_type(), tensors[i].device().str()});
    if (is_new || found->second.bytes + bytes > limit) {
      found->second = {buckets.size(), 0};
      buckets.emplace_back();
    }
    buckets[found->second.bucket].push_back(i);
    found->second.bytes += bytes;
  }
  return buckets;
}

std::vector<Tensors> broadcast(const Tensors& tensors, const Devices& devices, int64_t limit) {
  const c10::NoGradGuard no_gradients;
  TORCH_CHECK_VALUE(!devices.empty(), "There is no device to broadcast to. Name at least one.");
  std::vector<Tensors> results(devices.size(), Tensors(tensors.size()));
  for (const Bucket& bucket : buckets_of(tensors, limit)) {
    const Tensors copies = copies_of(flatten(tensors, bucket), devices);
    for (size_t i = 0; i < devices.size(); ++i) {
      unflatten(copies[i], tensors, bucket, results[i]);
    }
  }
  return results;
}

Tensors reduce_add(const std::vector<Tensors>& lists, c10::Device device, int64_t limit) {
  const c10::NoGradGuard no_gradients;
  TORCH_CHECK_VALUE(!lists.empty(), "There is nothing to add. Give at least one tensor.");
  const Tensors& first = lists[0];
  for (const Tensors& list : lists) {
    TORCH_CHECK_VALUE(list.size() == first.size(), "One list has ", first.size(),
                      " tensors and another ", list.size(), ". Give the same number in each.");
    for (size_t i = 0; i < list.size(); ++i) {
      TORCH_CHECK_VALUE(list[i].sizes() == first[i].sizes() && list[i].dtype() == first[i].dtype(),
                        "Cannot add ", describe(first[i]), " and ", describe(list[i]),
                        ". Give them one shape and one type.");
      TORCH_CHECK_VALUE(list[i].device() == list[0].device(), "One list has tensors on ",
                        list[0].device(), " and on ", list[i].device(), ". Give a list a device.");
    }
  }
  Tensors sums(first.size());
  for (const Bucket& bucket : buckets_of(first, limit)) {
    Tensors flats;
    for (const Tensors& list : lists) {
      flats.push_back(flatten(list, bucket));
    }
    unflatten(sum_of(flats, device), first, bucket, sums);
  }
  return sums;
}

}  // namespace fatwood::comm
