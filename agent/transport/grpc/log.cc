#include "agent/transport/grpc/log.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>

#include <mutex>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "agent/telemetry/log.h"

// From 1.65, gRPC logs through Abseil.
#if defined(GRPC_CPP_VERSION_MINOR) && GRPC_CPP_VERSION_MINOR >= 65
#define KVFERRY_GRPC_LOGS_TO_ABSEIL
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/internal/globals.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace kvferry::transport {
namespace {

void PassOn(bool error, std::string_view message) {
  const LogLevel level = error ? LogLevel::kWarning : LogLevel::kInfo;
  if (telemetry::Enabled(level)) telemetry::Write(level, message, "gRPC");
}

#ifdef KVFERRY_GRPC_LOGS_TO_ABSEIL

class AbseilSink final : public absl::LogSink {
  void Send(const absl::LogEntry& line) override {
    PassOn(line.log_severity() >= absl::LogSeverity::kError,
           line.text_message());
  }
};

void Capture() {
  // A program that has set up Abseil's log already gets gRPC's lines there.
  if (absl::log_internal::IsInitialized()) return;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new AbseilSink);
}

#else

void Capture() {
  gpr_set_log_function([](gpr_log_func_args* line) {
    if (!absl::StartsWithIgnoreCase(line->message, "assertion failed")) {
      return PassOn(line->severity == GPR_LOG_SEVERITY_ERROR, line->message);
    }
    // The process aborts next, before a sink could pass the line on.
    telemetry::WriteToStderr(
        {absl::Now(), LogLevel::kWarning, "gRPC",
         Printable(Cat(line->file, ":", line->line, ": ", line->message))});
  });
}

#endif

}  // namespace

void CaptureGrpcLog() {
  static std::once_flag once;
  if (telemetry::LogIsConfigured()) std::call_once(once, Capture);
}

}  // namespace kvferry::transport
