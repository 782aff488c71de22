// Where kvferry's log lines go. The settings are the whole process's.
//
// Without any call, lines go to stderr as KVFERRY_LOG and KVFERRY_LOG_FORMAT
// say. gRPC has one log for the process too. kvferry takes it over at the start
// of an agent, but only after one of these calls or with one of the variables.
#ifndef KVFERRY_LOGGING_H_
#define KVFERRY_LOGGING_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace kvferry {

// An empty field leaves its setting as it is.
struct LogOptions {
  std::string level;   // The lowest: "debug", "info", "warning" or "off".
  std::string format;  // Of lines on stderr: "text" or "json".
};

// Thread-safe. An error changes nothing.
absl::Status ConfigureLogging(const LogOptions& options);

enum class LogLevel { kDebug, kInfo, kWarning, kOff };

// The views are valid during the call to the sink.
struct LogRecord {
  absl::Time time;
  LogLevel level = LogLevel::kInfo;
  std::string_view source;   // "kvferry", "UCX" or "gRPC".
  std::string_view message;  // One line of valid UTF-8.
};

// Called for one line at a time, on the agent's threads. So it must be quick,
// and must not call kvferry.
using LogSink = std::function<void(const LogRecord&)>;

// Sends lines to `sink` in place of stderr, or with null to stderr again. The
// last sink is not called once this has returned. Thread-safe.
void SetLogSink(LogSink sink);

}  // namespace kvferry

#endif  // KVFERRY_LOGGING_H_
