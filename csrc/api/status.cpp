#include "csrc/api/status.h"

#include <c10/util/Exception.h>

#include "csrc/build/missing.h"
#include "csrc/files/errors.h"
#include "csrc/serving/errors.h"

namespace fatwood::api {
namespace {

// Fixed, so that running out of memory can be reported too.
thread_local char last_error[4096];

fatwood_status fail(fatwood_status status, std::string_view message) {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
  return status;
}

}  // namespace

fatwood_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const NotBuiltError& error) {
    return fail(FATWOOD_NOT_BUILT, error.what());
  } catch (const files::AccessError& error) {
    return fail(FATWOOD_CANNOT_ACCESS, error.what());
  } catch (const files::FormatError& error) {
    return fail(FATWOOD_BAD_FILE, error.what());
  } catch (const serving::QueueFullError& error) {
    return fail(FATWOOD_QUEUE_FULL, error.what());
  } catch (const serving::ClosedError& error) {
    return fail(FATWOOD_CLOSED, error.what());
  } catch (const serving::DeadlineError& error) {
    return fail(FATWOOD_DEADLINE_PASSED, error.what());
  } catch (const serving::CancelledError& error) {
    return fail(FATWOOD_CANCELLED, error.what());
  } catch (const std::invalid_argument& error) {
    return fail(FATWOOD_INVALID_ARGUMENT, error.what());
  } catch (const c10::ValueError& error) {
    return fail(FATWOOD_INVALID_ARGUMENT, error.what_without_backtrace());
  } catch (const c10::TypeError& error) {
    return fail(FATWOOD_INVALID_ARGUMENT, error.what_without_backtrace());
  } catch (const c10::OutOfMemoryError& error) {
    return fail(FATWOOD_OUT_OF_MEMORY, error.what_without_backtrace());
  } catch (const c10::Error& error) {
    return fail(FATWOOD_FAILED, error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return fail(FATWOOD_OUT_OF_MEMORY, "There is not enough memory.");
  } catch (const std::exception& error) {
    return fail(FATWOOD_FAILED, error.what());
  } catch (...) {
    return fail(FATWOOD_FAILED, "An operator threw something that is no std::exception.");
  }
}

}  // namespace fatwood::api

uint32_t fatwood_api_version() { return FATWOOD_API_VERSION; }

const char* fatwood_last_error() { return fatwood::api::last_error; }
