#include "agent/control/grpc_log.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "agent/telemetry/log.h"

namespace kvferry::control {

// Later versions log through Abseil, and have no such hook.
#if !defined(GRPC_CPP_VERSION_MINOR) || GRPC_CPP_VERSION_MINOR < 65

void CaptureGrpcLog() {
  if (!telemetry::LogIsConfigured()) return;
  gpr_set_log_function([](gpr_log_func_args* line) {
    const LogLevel level = line->severity == GPR_LOG_SEVERITY_ERROR
                               ? LogLevel::kWarning
                               : LogLevel::kInfo;
    // The process aborts next, before a sink could pass the line on.
    if (absl::StartsWithIgnoreCase(line->message, "assertion failed")) {
      telemetry::WriteToStderr(
          {absl::Now(), level, "gRPC",
           Printable(Cat(line->file, ":", line->line, ": ", line->message))});
    } else if (telemetry::Enabled(level)) {
      telemetry::Write(level, line->message, "gRPC");
    }
  });
}

#else

void CaptureGrpcLog() {}

#endif

}  // namespace kvferry::control
