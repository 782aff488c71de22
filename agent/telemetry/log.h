// Log lines, on stderr. KVFERRY_LOG sets the lowest level shown: debug, info,
// warning (the default) or off.
#ifndef KVFERRY_AGENT_TELEMETRY_LOG_H_
#define KVFERRY_AGENT_TELEMETRY_LOG_H_

#include <string_view>

#include "agent/base/status.h"

namespace kvferry::telemetry {

enum class Level { kDebug, kInfo, kWarning, kOff };

bool Enabled(Level level);

// Writes one line, whatever characters the message has. Thread-safe.
void Write(Level level, std::string_view message);

template <typename... Pieces>
void Log(Level level, const Pieces&... pieces) {
  if (Enabled(level)) Write(level, Cat(pieces...));
}

}  // namespace kvferry::telemetry

#endif  // KVFERRY_AGENT_TELEMETRY_LOG_H_
