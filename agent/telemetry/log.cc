#include "agent/telemetry/log.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <span>

#include <poll.h>
#include <climits>
#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "agent/base/words.h"
#include "nlohmann/json.hpp"

namespace kvferry {
namespace telemetry {
namespace {

constexpr std::array kLevels = {"debug", "info", "warning", "off"};
constexpr std::array kFormats = {"text", "json"};
constexpr int kNotChosen = -1;
constexpr size_t kMaxMessageBytes = 4096;

// The index of a name, or kNotChosen for none.
absl::StatusOr<int> Find(const std::string& what, const std::string& text,
                         std::span<const char* const> names) {
  const std::string name = Fold(text);
  if (name.empty()) return kNotChosen;
  // Other programs' levels. No line here is more severe than a warning.
  const std::string usual =
      name == "trace"                                            ? "debug"
      : name == "warn"                                           ? "warning"
      : name == "error" || name == "critical" || name == "fatal" ? "off"
                                                                 : text;
  return Choose("log " + what, usual, {names.begin(), names.end()});
}

std::atomic<int64_t> dropped_lines = 0;
std::atomic<int64_t> unreported_lines = 0;

// Writes what stderr takes without blocking. A pipe that is writable takes
// PIPE_BUF bytes.
bool TryWrite(std::string_view line) {
  while (!line.empty()) {
    pollfd out{.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&out, 1, 0) != 1 || out.revents != POLLOUT) return false;
    const ssize_t written =
        write(out.fd, line.data(), std::min<size_t>(line.size(), PIPE_BUF));
    if (written <= 0) return false;
    line.remove_prefix(written);
  }
  return true;
}

std::string Format(const LogRecord& record, bool json) {
  const std::string_view level = kLevels[static_cast<int>(record.level)];
  if (!json) {
    return Cat("kvferry: ", level, ": ",
               record.source == "kvferry" ? "" : Cat(record.source, ": "),
               record.message, "\n");
  }
  const nlohmann::ordered_json line = {
      {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", record.time,
                                absl::UTCTimeZone())},
      {"level", level},
      {"source", record.source},
      {"pid", getpid()},
      {"message", record.message}};
  return line.dump() + "\n";
}

// A log that nobody reads must not stop the thread that ends leases.
void Print(const LogRecord& record, bool json) {
  const int64_t lost = unreported_lines.exchange(0);
  const std::string notice =
      Cat(lost, " lines were dropped, since stderr was full");
  const LogRecord warning{record.time, Level::kWarning, "kvferry", notice};
  if (TryWrite((lost > 0 ? Format(warning, json) : "") + Format(record, json)))
    return;
  unreported_lines += lost + 1;
  ++dropped_lines;
}

// Never destroyed, since threads may log while the process exits.
struct LogState {
  static LogState& Get() {
    static LogState* const state = new LogState;
    return *state;
  }

  LogState() {
    // The thread that held the lock is not in the child.
    pthread_atfork(nullptr, nullptr, [] { Get().mutex = new std::mutex; });
    json = FromVariable("KVFERRY_LOG_FORMAT", "format", kFormats) == 1;
    chosen_level = FromVariable("KVFERRY_LOG", "level", kLevels);
  }

  int FromVariable(const char* variable, const std::string& what,
                   std::span<const char* const> names) {
    const char* text = std::getenv(variable);
    if (text == nullptr) return kNotChosen;
    configured = true;
    const auto index = Find(what, text, names);
    if (!index.ok()) {
      Print({absl::Now(), Level::kWarning, "kvferry",
             Cat(variable, " is ignored: ", index.status().message())},
            json);
    }
    return index.value_or(kNotChosen);
  }

  std::atomic<int> chosen_level = kNotChosen;
  std::atomic<Level> default_level = Level::kWarning;
  std::atomic<bool> json = false;
  std::atomic<bool> configured = false;
  std::mutex* mutex = new std::mutex;
  LogSink sink;
};

}  // namespace

bool Enabled(Level level) {
  return level >= ChosenLevel().value_or(LogState::Get().default_level.load());
}

void Write(Level level, std::string_view message, std::string_view source) {
  const std::string line = Printable(message.substr(0, kMaxMessageBytes));
  const LogRecord record{absl::Now(), level, source, line};
  LogState& state = LogState::Get();
  {
    const std::lock_guard lock(*state.mutex);
    if (state.sink) return state.sink(record);
  }
  WriteToStderr(record);
}

void WriteToStderr(const LogRecord& record) {
  Print(record, LogState::Get().json);
}

absl::StatusOr<std::string> LevelName(const std::string& text) {
  KVFERRY_ASSIGN_OR_RETURN(const int index, Find("level", text, kLevels));
  return index == kNotChosen ? "" : kLevels[index];
}

absl::StatusOr<std::string> FormatName(const std::string& text) {
  KVFERRY_ASSIGN_OR_RETURN(const int index, Find("format", text, kFormats));
  return index == kNotChosen ? "" : kFormats[index];
}

int64_t DroppedLines() { return dropped_lines; }

std::optional<Level> ChosenLevel() {
  const int level = LogState::Get().chosen_level;
  if (level == kNotChosen) return std::nullopt;
  return static_cast<Level>(level);
}

void SetDefaultLevel(Level level) { LogState::Get().default_level = level; }

bool LogIsConfigured() { return LogState::Get().configured; }

}  // namespace telemetry

absl::Status ConfigureLogging(const LogOptions& options) {
  using telemetry::Find;
  KVFERRY_ASSIGN_OR_RETURN(const int level,
                           Find("level", options.level, telemetry::kLevels));
  KVFERRY_ASSIGN_OR_RETURN(const int format,
                           Find("format", options.format, telemetry::kFormats));
  auto& state = telemetry::LogState::Get();
  if (level != telemetry::kNotChosen) state.chosen_level = level;
  if (format != telemetry::kNotChosen) state.json = format == 1;
  state.configured = true;
  return absl::OkStatus();
}

void SetLogSink(LogSink sink) {
  auto& state = telemetry::LogState::Get();
  const std::lock_guard lock(*state.mutex);
  state.sink.swap(sink);
  state.configured = true;
}

}  // namespace kvferry
