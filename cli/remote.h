// A running agent, as `status` and `doctor` ask it.
#ifndef KVFERRY_CLI_REMOTE_H_
#define KVFERRY_CLI_REMOTE_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/clock.h"
#include "kvferry/agent.h"

namespace google::protobuf {
class MessageLite;
}

namespace kvferry::cli {

// The value of --timeout.
absl::StatusOr<Duration> TimeoutOf(double seconds);

struct Remote {
  // A bare host has the usual port.
  static absl::StatusOr<Remote> From(const std::string& address,
                                     std::optional<Tls> tls, Duration timeout);

  // Calls a method of control_plane.h. If that fails, it looks at what is on
  // the port, so that the error can name the cause and the fix.
  absl::Status Ask(const char* method,
                   google::protobuf::MessageLite& answer) const;

  Address address;
  std::optional<Tls> tls;
  Duration timeout{};
};

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_REMOTE_H_
