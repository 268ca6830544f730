#include "csrc/api/status.h"

#include "csrc/base/host.h"
#include "csrc/build/missing.h"
#include "csrc/files/errors.h"
#include "csrc/serving/errors.h"

namespace fatwood::api {
namespace {

// Fixed, so that running out of memory can be reported too.
thread_local char last_error[4096];

fatwood_status report(fatwood_status status, std::string_view message) {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
  return status;
}

}  // namespace

fatwood_status status_of_exception() noexcept {
  try {
    host().rethrow();
  } catch (const NotBuiltError& error) {
    return report(FATWOOD_NOT_BUILT, error.what());
  } catch (const files::AccessError& error) {
    return report(FATWOOD_CANNOT_ACCESS, error.what());
  } catch (const files::FormatError& error) {
    return report(FATWOOD_BAD_FILE, error.what());
  } catch (const serving::QueueFullError& error) {
    return report(FATWOOD_QUEUE_FULL, error.what());
  } catch (const serving::ClosedError& error) {
    return report(FATWOOD_CLOSED, error.what());
  } catch (const serving::DeadlineError& error) {
    return report(FATWOOD_DEADLINE_PASSED, error.what());
  } catch (const serving::CancelledError& error) {
    return report(FATWOOD_CANCELLED, error.what());
  } catch (const std::invalid_argument& error) {
    return report(FATWOOD_INVALID_ARGUMENT, error.what());
  } catch (const ValueError& error) {
    return report(FATWOOD_INVALID_ARGUMENT, error.what());
  } catch (const TypeError& error) {
    return report(FATWOOD_INVALID_ARGUMENT, error.what());
  } catch (const OutOfMemoryError& error) {
    return report(FATWOOD_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return report(FATWOOD_OUT_OF_MEMORY, "There is not enough memory.");
  } catch (const std::exception& error) {
    return report(FATWOOD_FAILED, error.what());
  } catch (...) {
    return report(FATWOOD_FAILED, "An operator threw something that is no std::exception.");
  }
}

}  // namespace fatwood::api

uint32_t fatwood_api_version() { return FATWOOD_API_VERSION; }

fatwood_status fatwood_set_threads(int32_t count) {
  return fatwood::api::guarded([&] {
    FATWOOD_CHECK_VALUE(count >= 1, "The number of threads is ", count,
                        ", and must be at least 1.");
    fatwood::host().set_thread_count(count);
  });
}

const char* fatwood_last_error() { return fatwood::api::last_error; }
