#include "agent/transport/ucx_log.h"

#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>
#include <mutex>

#include "agent/telemetry/log.h"

namespace kvferry::transport {
namespace {

thread_local bool captured = false;

ucs_log_func_rc_t Forward(const char* /*file*/, unsigned /*line*/,
                          const char* /*function*/, ucs_log_level_t level,
                          const ucs_log_component_config_t* /*component*/,
                          const char* format, va_list arguments) {
  if (!captured || level == UCS_LOG_LEVEL_FATAL)
    return UCS_LOG_FUNC_RC_CONTINUE;
  if (!telemetry::Enabled(telemetry::Level::kInfo)) return UCS_LOG_FUNC_RC_STOP;
  std::array<char, 1024> line;
  std::vsnprintf(line.data(), line.size(), format, arguments);
  // Each setting is given in two spellings, and every version objects to one.
  if (std::string_view(line.data()).starts_with("invalid configuration") &&
      !telemetry::Enabled(telemetry::Level::kDebug)) {
    return UCS_LOG_FUNC_RC_STOP;
  }
  telemetry::Write(telemetry::Level::kInfo, line.data(), "UCX");
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

void CaptureUcxLog() {
  static std::once_flag installed;
  std::call_once(installed, ucs_log_push_handler, Forward);
  captured = true;
}

}  // namespace kvferry::transport
