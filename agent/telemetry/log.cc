#include "agent/telemetry/log.h"

#include <array>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/match.h"

namespace kvferry::telemetry {
namespace {

constexpr std::array<const char*, 4> kNames = {"debug", "info", "warning",
                                               "off"};

Level LowestLevel() {
  const char* wanted = std::getenv("KVFERRY_LOG");
  for (size_t i = 0; wanted != nullptr && i < kNames.size(); ++i) {
    if (absl::EqualsIgnoreCase(wanted, kNames[i])) return static_cast<Level>(i);
  }
  return Level::kWarning;
}

}  // namespace

bool Enabled(Level level) {
  static const Level lowest = LowestLevel();
  return level >= lowest;
}

void Write(Level level, std::string_view message) {
  const std::string line = Cat("kvferry: ", kNames[static_cast<int>(level)],
                               ": ", Printable(message), "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace kvferry::telemetry
