#include "agent/telemetry/log.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"

namespace kvferry {
namespace telemetry {
namespace {

constexpr std::array<std::string_view, 4> kLevels = {"debug", "info", "warning",
                                                     "off"};
constexpr std::array<std::string_view, 2> kFormats = {"text", "json"};
constexpr int kNotChosen = -1;
constexpr size_t kMaxMessageBytes = 4096;

// The index of a name, or kNotChosen for none.
absl::StatusOr<int> Choose(std::string_view what, std::string_view text,
                           std::span<const std::string_view> names) {
  std::string name =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(ForAbsl(text)));
  if (name.empty()) return kNotChosen;
  if (name == "warn") name = "warning";
  std::string choices;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return i;
    choices += Cat(i == 0                 ? ""
                   : i + 1 < names.size() ? ", "
                                          : " or ",
                   names[i]);
  }
  return Invalid("there is no log ", what, " \"", Printable(text.substr(0, 64)),
                 "\"; choose ", choices);
}

void Print(const LogRecord& record, bool json) {
  const std::string_view level = kLevels[static_cast<int>(record.level)];
  std::string line;
  if (json) {
    // A printable message has nothing else that JSON forbids.
    line = Cat(R"({"time":")",
               absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", record.time,
                                absl::UTCTimeZone()),
               R"(","level":")", level, R"(","source":")", record.source,
               R"(","pid":)", getpid(), R"(,"message":")",
               absl::StrReplaceAll(ForAbsl(record.message),
                                   {{"\\", "\\\\"}, {"\"", "\\\""}}),
               "\"}\n");
  } else {
    line = Cat("kvferry: ", level, ": ",
               record.source == "kvferry" ? "" : Cat(record.source, ": "),
               record.message, "\n");
  }
  std::fwrite(line.data(), 1, line.size(), stderr);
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

  int FromVariable(const char* variable, std::string_view what,
                   std::span<const std::string_view> names) {
    const char* text = std::getenv(variable);
    if (text == nullptr) return kNotChosen;
    configured = true;
    const auto index = Choose(what, text, names);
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

std::optional<Level> ChosenLevel() {
  const int level = LogState::Get().chosen_level;
  if (level == kNotChosen) return std::nullopt;
  return static_cast<Level>(level);
}

void SetDefaultLevel(Level level) { LogState::Get().default_level = level; }

bool LogIsConfigured() { return LogState::Get().configured; }

}  // namespace telemetry

absl::Status ConfigureLogging(const LogOptions& options) {
  using telemetry::Choose;
  KVFERRY_ASSIGN_OR_RETURN(const int level,
                           Choose("level", options.level, telemetry::kLevels));
  KVFERRY_ASSIGN_OR_RETURN(
      const int format, Choose("format", options.format, telemetry::kFormats));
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
