// The client of `kvferry drain`.
#include "agent/base/latch.h"
#include "agent/base/status.h"
#include "agent/sidecar/client.h"
#include "agent/sidecar/socket.h"
#include "server/sidecar.h"

namespace kvferry::server {

absl::StatusOr<bool> Drain(const std::string& socket, absl::Duration timeout) {
  // With no sidecar there is nothing to wait for.
  KVFERRY_RETURN_IF_ERROR(sidecar::Dial(socket).status());
  const Time deadline = SteadyClock().Now() + Bounded(timeout);
  Latch<absl::Status> answer;
  sidecar::Client client(socket, {[](const auto&) {}, [] {}});
  constexpr Duration kLeast = std::chrono::seconds(1);
  KVFERRY_RETURN_IF_ERROR(client.Start(std::max(Bounded(timeout), kLeast)));
  sidecar::wire::Command command;
  command.set_id(1);
  command.mutable_drain();
  KVFERRY_RETURN_IF_ERROR(
      client.Send(command, [&](const absl::Status& status, const auto&,
                               const auto&) { answer.Set(status); }));
  const auto status = answer.WaitFor(deadline - SteadyClock().Now());
  if (!status) return false;
  KVFERRY_RETURN_IF_ERROR(*status);
  return true;
}

}  // namespace kvferry::server
