// Writes log lines. kvferry/logging.h says where they go.
#ifndef KVFERRY_AGENT_TELEMETRY_LOG_H_
#define KVFERRY_AGENT_TELEMETRY_LOG_H_

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "agent/base/status.h"
#include "kvferry/logging.h"

namespace kvferry::telemetry {

using Level = LogLevel;

// All of these are thread-safe.

bool Enabled(Level level);

// Writes one line, whatever characters the message has.
void Write(Level level, std::string_view message,
           std::string_view source = "kvferry");

template <typename... Pieces>
void Log(Level level, const Pieces&... pieces) {
  if (Enabled(level)) Write(level, Cat(pieces...));
}

// In the chosen format, and past any sink.
void WriteToStderr(const LogRecord& record);

// A setting as people write it, such as "WARN", in its usual spelling.
absl::StatusOr<std::string> LevelName(const std::string& text);
absl::StatusOr<std::string> FormatName(const std::string& text);

// Lines that stderr had no room for, since the process started.
int64_t DroppedLines();

// The level from KVFERRY_LOG or ConfigureLogging.
std::optional<Level> ChosenLevel();

// The level for as long as none is chosen, for a sink that does its own
// filtering. It starts as kWarning.
void SetDefaultLevel(Level level);

// Whether the program or its environment has said anything about logs.
bool LogIsConfigured();

}  // namespace kvferry::telemetry

#endif  // KVFERRY_AGENT_TELEMETRY_LOG_H_
