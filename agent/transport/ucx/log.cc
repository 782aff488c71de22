#include "agent/transport/ucx/log.h"

#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>
#include <mutex>

#include <dlfcn.h>
#include <pthread.h>
#include <ucs/debug/debug.h>
#include <csignal>
#include <cstdlib>
#include "agent/base/clock.h"
#include "agent/telemetry/log.h"

namespace kvferry::transport {
namespace {

thread_local bool captured = false;
thread_local std::array<char, 1024> last_error = {};
thread_local Time last_error_time;

bool ErrorIsFresh() {
  return SteadyClock().Now() < last_error_time + std::chrono::seconds(1);
}

bool OnUcxsOwnThread() {
  std::array<char, 16> name = {};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string_view(name.data()) == "async";
}

// As it loads, UCX takes SIGHUP and the signals of a crash for its debugger.
// This gives them back to the program, unless a variable asked UCX for that.
__attribute__((constructor)) void GiveSignalsBack() {
  for (const char* asked :
       {"UCX_HANDLE_ERRORS", "UCX_ERROR_SIGNALS", "UCX_DEBUG_SIGNO"}) {
    if (std::getenv(asked) != nullptr) return;
  }
  Dl_info ucs = {};
  // The string lies in the library, where a function's address may be a stub's.
  dladdr(ucs_status_string(UCS_OK), &ucs);
  for (const int number : {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE}) {
    struct sigaction action = {};
    Dl_info owner = {};
    if (sigaction(number, nullptr, &action) == 0 &&
        dladdr(reinterpret_cast<void*>(action.sa_handler), &owner) != 0 &&
        owner.dli_fbase == ucs.dli_fbase) {
      ucs_debug_disable_signal(number);
    }
  }
}

ucs_log_func_rc_t Forward(const char* /*file*/, unsigned /*line*/,
                          const char* /*function*/, ucs_log_level_t level,
                          const ucs_log_component_config_t* /*component*/,
                          const char* format, va_list arguments) {
  if ((!captured && !OnUcxsOwnThread()) || level == UCS_LOG_LEVEL_FATAL) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }

  std::array<char, 1024> line;
  std::vsnprintf(line.data(), line.size(), format, arguments);
  if (level == UCS_LOG_LEVEL_ERROR && !ErrorIsFresh()) {
    last_error = line;
    last_error_time = SteadyClock().Now();
  }
  if (!telemetry::Enabled(telemetry::Level::kInfo)) return UCS_LOG_FUNC_RC_STOP;
  // Each setting is given in two spellings, and every version objects to one.
  if (std::string_view(line.data()).starts_with("invalid configuration") &&
      !telemetry::Enabled(telemetry::Level::kDebug)) {
    return UCS_LOG_FUNC_RC_STOP;
  }
  telemetry::Write(telemetry::Level::kInfo, line.data(), "UCX");
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

std::string TakeUcxError() {
  const bool fresh = ErrorIsFresh();
  last_error_time = {};
  return fresh ? last_error.data() : "";
}

void CaptureUcxLog() {
  static std::once_flag installed;
  std::call_once(installed, ucs_log_push_handler, Forward);
  captured = true;
}

}  // namespace kvferry::transport
