#include "csrc/serving/batcher.h"

#include <cmath>

#include "csrc/api/program.h"
#include "csrc/api/status.h"
#include "csrc/api/tensors.h"

using namespace fatwood;
using api::guarded;
using api::required;

struct fatwood_batcher {
  std::shared_ptr<serving::Batcher> shared;
  std::shared_ptr<const api::Ports> ports;
};

struct fatwood_request {
  fatwood_batcher owner;
  std::shared_ptr<serving::Request> shared;
};

namespace {

serving::PaddingOptions padding_of(const fatwood_batcher_options& options) {
  serving::PaddingOptions padding{.mask = options.mask ? options.mask : ""};
  for (size_t i = 0; i < options.bucket_count; ++i) {
    padding.buckets.push_back(required(options.length_buckets, "length_buckets")[i]);
  }
  for (size_t i = 0; i < options.pad_value_count; ++i) {
    const fatwood_pad_value& given = required(options.pad_values, "pad_values")[i];
    padding.values[required(given.input, "input")] = given.value;
  }
  return padding;
}

}  // namespace

fatwood_status fatwood_batcher_create(const fatwood_program* program,
                                      const fatwood_batcher_options* given,
                                      fatwood_batcher** batcher) {
  return guarded([&] {
    required(batcher, "batcher");
    const fatwood_batcher_options own = api::read_options(given);
    const serving::Options options{own.max_batch_size ? own.max_batch_size : 32, own.max_delay_ms,
                                   own.max_queue_size ? own.max_queue_size : 1024, own.workers,
                                   padding_of(own)};
    const serving::Served served{required(program, "program")->session};
    *batcher =
        new fatwood_batcher{std::make_shared<serving::Batcher>(served, options), program->ports};
  });
}

fatwood_status fatwood_batcher_close(fatwood_batcher* batcher) {
  return guarded([&] { required(batcher, "batcher")->shared->close(); });
}

void fatwood_batcher_free(fatwood_batcher* batcher) {
  if (batcher) {
    fatwood_batcher_close(batcher);
    delete batcher;
  }
}

fatwood_status fatwood_batcher_submit(fatwood_batcher* batcher, const char* const* names,
                                      const fatwood_tensor* inputs, size_t count, double timeout_ms,
                                      fatwood_request** request) {
  return guarded([&] {
    required(request, "request");
    const api::Ports& ports = *required(batcher, "batcher")->ports;
    auto shared = batcher->shared->submit(ports.borrow(names, inputs, count),
                                          timeout_ms < 0 ? INFINITY : timeout_ms);
    api::wait_for_gpu(inputs, count, ports.device);
    *request = new fatwood_request{*batcher, std::move(shared)};
  });
}

fatwood_status fatwood_batcher_swap(fatwood_batcher* batcher, const fatwood_program* program) {
  return guarded(
      [&] { required(batcher, "batcher")->shared->swap({required(program, "program")->session}); });
}

fatwood_status fatwood_batcher_why_not_joined(const fatwood_batcher* batcher, const char** reason) {
  return guarded([&] {
    required(reason, "reason");
    thread_local std::string text;
    text = required(batcher, "batcher")->shared->why_not_joined();
    *reason = text.c_str();
  });
}

fatwood_status fatwood_batcher_get_statistics(const fatwood_batcher* batcher,
                                              fatwood_batcher_statistics* statistics) {
  return guarded([&] {
    fatwood_batcher_statistics result{};
    result.size = api::read_options(required(statistics, "statistics")).size;
    const serving::Statistics found = required(batcher, "batcher")->shared->statistics();
    result.queue_depth = found.queue_depth;
    result.answered = found.answered;
    result.failed = found.failed;
    result.cancelled = found.cancelled;
    result.expired = found.expired;
    result.refused = found.refused;
    for (const auto& [rows, count] : found.batch_sizes) {
      result.batches += count;
      result.rows += rows * count;
      result.largest_batch = rows;
    }
    result.p50_ms = found.p50_ms;
    result.p90_ms = found.p90_ms;
    result.p99_ms = found.p99_ms;
    std::memcpy(statistics, &result, result.size);
  });
}

fatwood_status fatwood_request_wait(const fatwood_request* request, fatwood_outputs** outputs) {
  return guarded([&] {
    required(outputs, "outputs");
    const TensorList& results = required(request, "request")->shared->wait();
    *outputs = new fatwood_outputs(results, request->owner.ports);
  });
}

fatwood_status fatwood_request_is_done(const fatwood_request* request, int* is_done) {
  return guarded(
      [&] { *required(is_done, "is_done") = required(request, "request")->shared->is_done(); });
}

fatwood_status fatwood_request_on_done(fatwood_request* request, void (*callback)(void*),
                                       void* context) {
  return guarded([&] {
    required(callback, "callback");
    required(request, "request")->shared->on_done([=] { callback(context); });
  });
}

fatwood_status fatwood_request_cancel(fatwood_request* request, int* cancelled) {
  return guarded([&] {
    const bool was_waiting = required(request, "request")->owner.shared->cancel(request->shared);
    if (cancelled) {
      *cancelled = was_waiting;
    }
  });
}

void fatwood_request_free(fatwood_request* request) {
  if (request && !request->shared->is_done()) {
    fatwood_request_cancel(request, nullptr);
  }
  delete request;
}
