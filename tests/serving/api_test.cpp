// The C++ API, and through it the C API. The examples use each against the release.
#ifdef CORE_ALONE
#include <dlpack/dlpack.h>
#else
#include <ATen/dlpack.h>
#endif

#include <atomic>
#include <cstring>
#include <fatwood/serving.hpp>
#include <fstream>
#include <iterator>
#include <thread>
#include <utility>

#include "tests/expect.h"

namespace {

using fatwood::Program;
using fatwood::TensorView;
using Shape = std::vector<int64_t>;

const std::string kFolder = "tests/serving/";
const float kX[] = {1, 2, 3, 4, 5, 6};
const int64_t kTokens[] = {10, 20};
const TensorView x(kX, {2, 3}), tokens(kTokens, {2});

template <typename Function>
bool fails(fatwood_status status, const char* text, Function function) {
  try {
    function();
  } catch (const fatwood::Error& error) {
    fprintf(stderr, "%s\n", error.what());
    return error.status() == status && std::strstr(error.what(), text);
  }
  return false;
}

#define INVALID(text, call) EXPECT(fails(FATWOOD_INVALID_ARGUMENT, text, [&] { call; }))

std::vector<float> values(const fatwood::Output& output) {
  return {output.data<float>(), output.data<float>() + output.size()};
}

void check_ports(const Program& program) {
  const std::vector<fatwood::Port> inputs = program.inputs(), outputs = program.outputs();
  EXPECT(inputs.size() == 2 && inputs[1].name == "token" && inputs[1].type == FATWOOD_INT64);
  EXPECT(inputs[0].shape == Shape({-1, -1}));
  EXPECT(inputs[0].sizes == std::vector<std::string>({"batch", "width"}));
  EXPECT(outputs.size() == 3 && outputs[1].name == "version" && outputs[1].sizes[0] == "batch");
  EXPECT(Program(kFolder + "fixed.fw").outputs()[0].shape == Shape({2, 3}));
}

void check_runs(const Program& program) {
  const std::vector<float> expected{11, 12, 13, 24, 25, 26};
  EXPECT(values(program.run({x, tokens})[0]) == expected);
  const fatwood::Outputs named = program.run_named({{"token", tokens}, {"x", x}});
  EXPECT(values(named["y"]) == expected && named["y"].shape() == Shape({2, 3}));
  EXPECT(named["x"].data<float>() != kX && values(named["x"])[5] == 6);
  EXPECT(values(program.run({named["y"], tokens})[0])[0] == 21);
  EXPECT(values(Program(kFolder + "fixed.fw").run(x)[0])[0] < 0.77);

  INVALID("takes 2 inputs", program.run(x));
  INVALID("`x` must be float32[batch, width]", program.run({tokens, tokens}));
  INVALID("no input named `z`. It has `x`, `token`", program.run_named({{"z", x}}));
  INVALID("`token` is missing", program.run_named({{"x", x}}));
  INVALID("`x` is given twice", program.run_named({{"x", x}, {"x", x}}));
  INVALID("no output named `z`", named["z"]);
  INVALID("fewer outputs", named[3]);
  INVALID("another type", named[0].data<double>());

  std::vector<std::thread> threads;
  for (int64_t token = 0; token < 8; ++token) {
    threads.emplace_back([&program, token] {
      for (int64_t width = 0; width < 500; ++width) {
        const auto y = program.run({{kX, {1, 1 + width % 6}}, {&token, {1}}})[0];
        EXPECT(values(y).back() == kX[width % 6] + token);
      }
    });
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
}

void check_dlpack(const Program& program) {
  int64_t shape[] = {2, 2}, strides[] = {1, 2};
  const DLTensor given{
      const_cast<float*>(kX), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 8};
  const TensorView view = fatwood::from_dlpack(given);
  EXPECT(view.raw().data == kX + 2);
  DLManagedTensorVersioned* managed = nullptr;
  {
    const fatwood::Output y = program.run({view, tokens})[0];
    EXPECT(values(y) == std::vector<float>({13, 15, 24, 26}));
    managed = y.to_dlpack();
    EXPECT(managed->dl_tensor.data == y.bytes());
  }
  program.run({x, tokens});
  EXPECT(static_cast<float*>(managed->dl_tensor.data)[3] == 26);
  managed->deleter(managed);
}

void check_loading() {
  std::ifstream file(kFolder + "tagged_2.fw", std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  const Program program = Program::from_buffer(bytes.data(), bytes.size());
  for (const size_t size : {size_t{0}, bytes.size() - 1}) {
    EXPECT(
        fails(FATWOOD_BAD_FILE, "the buffer", [&] { Program::from_buffer(bytes.data(), size); }));
  }
  bytes.assign(bytes.size(), 0);
  EXPECT(values(program.run({x, tokens})["y"])[0] == 12);
  EXPECT(fails(FATWOOD_CANNOT_ACCESS, "gone.fw", [] { Program("gone.fw"); }));
  EXPECT(fails(FATWOOD_NOT_BUILT, "--config=cuda", [] { Program(kFolder + "fixed.fw", "cuda"); }));
}

void check_batcher(const Program& program) {
  INVALID("no symbolic batch size", fatwood::Batcher(Program(kFolder + "fixed.fw"), 4, 0));
  INVALID("max_delay_ms is -1", fatwood::Batcher(program, 4, -1));
  std::vector<fatwood::Request> kept;
  {
    fatwood::Batcher batcher(Program(kFolder + "tagged_1.fw"), 100, 1e6, 2);
    EXPECT(
        fails(FATWOOD_DEADLINE_PASSED, "deadline", [&] { batcher.submit({x, tokens}, 1).wait(); }));
    batcher.submit({x, tokens});  // Dropping it cancels it.
    kept.push_back(batcher.submit({x, tokens}));
    kept.push_back(batcher.submit_named({{"token", tokens}, {"x", x}}));
    EXPECT(fails(FATWOOD_QUEUE_FULL, "max_queue_size", [&] { batcher.submit({x, tokens}); }));
    EXPECT(!kept[0].is_done() && kept[0].cancel() && !kept[0].cancel());
    const fatwood_batcher_statistics seen = batcher.statistics();
    EXPECT(seen.queue_depth == 1 && seen.cancelled == 2 && seen.expired == 1 && seen.refused == 1);
    batcher.swap(Program(kFolder + "tagged_2.fw"));
    batcher.close();
    EXPECT(fails(FATWOOD_CLOSED, "closed", [&] { batcher.submit({x, tokens}); }));
  }
  EXPECT(fails(FATWOOD_CANCELLED, "cancelled", [&] { kept[0].wait(); }));
  EXPECT(values(kept[1].wait()["y"])[0] == 12);
}

void check_joining() {
  const Program centred(kFolder + "centred.fw");
  INVALID("changes `last`", fatwood::Batcher(Program(kFolder + "remembering.fw"), 4, 0));
  fatwood::Batcher apart(centred, 3, 1e6);
  EXPECT(apart.why_not_joined().starts_with("aten::mean.dim (samples.py:"));
  const fatwood::Request first = apart.submit(x), second = apart.submit({kX, {1, 3}});
  EXPECT(values(first.wait()[0])[0] == -1.5 && values(second.wait()[0])[0] == 0);
}

void check_version_1([[maybe_unused]] const Program& program) {
#ifdef CORE_ALONE
  EXPECT(
      fails(FATWOOD_BAD_FILE, "portable=True", [] { Program(kFolder + "version_1/tagged_1.fw"); }));
#else
  const Program old(kFolder + "version_1/tagged_1.fw");
  INVALID("no proof", fatwood::Batcher(Program(kFolder + "version_1/remembering.fw"), 4, 0));

  // Requests that wait for one program are not joined for the next, which has no proof.
  fatwood::Batcher batcher(program, 100, 1e6);
  EXPECT(batcher.why_not_joined().empty());
  const fatwood::Request a = batcher.submit({x, tokens}), b = batcher.submit({x, tokens});
  batcher.swap(old);
  EXPECT(batcher.why_not_joined().find("save it again") != std::string::npos);
  batcher.close();
  EXPECT(values(a.wait()["y"])[0] == 11 && values(b.wait()["y"])[0] == 11);
  EXPECT(batcher.statistics().batches == 2);
#endif
}

void check_callbacks() {
  fatwood_program* program = nullptr;
  fatwood_batcher* batcher = nullptr;
  const fatwood_batcher_options options{sizeof options, 100, 1e6,     0,       0,
                                        nullptr,        0,   nullptr, nullptr, 0};
  EXPECT(!fatwood_program_load((kFolder + "tagged_1.fw").c_str(), nullptr, &program));
  EXPECT(!fatwood_batcher_create(program, &options, &batcher));
  const int64_t shape[] = {2, 3};
  const fatwood_tensor inputs[] = {
      {const_cast<float*>(kX), FATWOOD_FLOAT32, 2, shape, nullptr, 0},
      {const_cast<int64_t*>(kTokens), FATWOOD_INT64, 1, shape, nullptr, 0}};
  const auto count = [](void* calls) { ++*static_cast<std::atomic<int>*>(calls); };
  enum { kAnswered, kCancelled, kFreed, kLate, kAll };
  std::atomic<int> calls[kAll] = {};
  fatwood_request* requests[kAll];
  for (int i = 0; i < kAll; ++i) {
    EXPECT(!fatwood_batcher_submit(batcher, nullptr, inputs, 2, -1, &requests[i]));
    EXPECT(i == kLate || !fatwood_request_on_done(requests[i], count, &calls[i]));
  }
  EXPECT(fatwood_request_on_done(requests[0], count, calls) == FATWOOD_INVALID_ARGUMENT);
  EXPECT(!fatwood_request_cancel(requests[kCancelled], nullptr));
  fatwood_request_free(std::exchange(requests[kFreed], nullptr));
  EXPECT(calls[kAnswered] == 0 && calls[kCancelled] == 1 && calls[kFreed] == 1);
  fatwood_batcher_free(batcher);
  EXPECT(!fatwood_request_on_done(requests[kLate], count, &calls[kLate]));
  for (int i = 0; i < kAll; ++i) {
    EXPECT(calls[i] == 1);
    fatwood_request_free(requests[i]);
  }
  fatwood_program_free(program);
}

void check_padding(const Program& program) {
  const Program masked(kFolder + "masked.fw");
  INVALID("needs a mask", fatwood::Batcher(program, 4, 0, 8, 0, {{4}}));
  INVALID("does not ignore",
          fatwood::Batcher(masked, 4, 0, 8, 0, {{4}, "mask", {{"mask", 1}, {"x", 5}}}));

  const float ones[] = {1, 1, 1};
  fatwood::Batcher batcher(masked, 2, 1e6, 8, 0, {{4}});
  const fatwood::Request a = batcher.submit({{kX, {1, 2}}, {ones, {1, 2}}}),
                         b = batcher.submit({{kX + 3, {1, 3}}, {ones, {1, 3}}});
  EXPECT(values(a.wait()[0]) == std::vector<float>({2, 4}) && values(a.wait()[1])[0] == 3);
  EXPECT(values(b.wait()[0]) == std::vector<float>({8, 10, 12}) && values(b.wait()[1])[0] == 15);
  EXPECT(batcher.statistics().batches == 1);
}

void check_sessions() {
  const std::string folder = "tests/language_models/version_2/";
  const std::string saved = std::string(getenv("TEST_TMPDIR")) + "/session";
  const auto next = [](const Program& session) {
    return values(session.run(TensorView(kTokens, {1, 2}))[0]);
  };
  const Program plain(folder + "decoder.fw"), session = plain.with_adapter(folder + "adapter");
  const std::vector<float> first = next(session);
  EXPECT(next(plain) != first);
  session.save_session(saved);
  const Program copy = session.copy();
  const std::vector<float> second = next(session.entry("decode"));
  EXPECT(second != first && next(copy) == second && next(copy) == next(session));
  session.load_session(saved);
  EXPECT(next(session) == second);
  session.reset();
  EXPECT(next(session) == first);
  INVALID("decode", session.entry("encode"));
  EXPECT(fails(FATWOOD_BAD_FILE, "session", [&] { session.load_session(folder + "adapter"); }));
}

}  // namespace

int main() {
  const Program program(kFolder + "tagged_1.fw");
  check_ports(program);
  check_runs(program);
  check_dlpack(program);
  check_loading();
  check_batcher(program);
  check_joining();
  check_version_1(program);
  check_callbacks();
  check_padding(program);
  check_sessions();
}
