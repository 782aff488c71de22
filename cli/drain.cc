// `kvferry drain`: the first step in stopping a sidecar.
#include <iostream>
#include <memory>

#include "agent/base/status.h"
#include "cli/command.h"
#include "cli/local_sidecar.h"
#include "server/sidecar.h"

namespace kvferry::cli {
namespace {

struct Arguments {
  std::string socket;
  std::string file;
  std::string timeout = "30";
};

absl::StatusOr<int> Run(const Arguments& arguments) {
  KVFERRY_ASSIGN_OR_RETURN(const config::Config config,
                           FindSidecar(arguments.socket, arguments.file));
  KVFERRY_RETURN_IF_ERROR(NeedSocket(config.socket));
  const auto timeout = config::ParseTime(arguments.timeout);
  KVFERRY_RETURN_IF_ERROR(Annotate("--timeout", timeout.status()));
  KVFERRY_ASSIGN_OR_RETURN(const bool drained,
                           server::Drain(config.socket, *timeout));
  if (drained) {
    std::cout << "Drained: no offer or pull is left.\n";
    return kSuccess;
  }
  auto state = AskSidecar(config.socket);
  return absl::DeadlineExceededError(
      Cat("work is still under way after ", absl::FormatDuration(*timeout),
          state.ok() ? Cat(" (offers: ", state->stats["offers"],
                           ", pulls: ", state->stats["pulls"], ")")
                     : "",
          "; the sidecar goes on draining"));
}

Command DrainCommand() {
  const auto a = std::make_shared<Arguments>();
  return {
      .name = "drain",
      .summary = "Have a sidecar refuse new work, and wait for the rest",
      .footer =
          R"(Run it before the engine is stopped, as in its container's preStop hook: offers
end with the engine. The sidecar stays unready until it is restarted.)",
      .options = {{"--socket", "PATH",
                   "The sidecar's (KVFERRY_SIDECAR or KVFERRY_SOCKET)",
                   &a->socket},
                  {"--config", "FILE", "Its settings, which name the socket",
                   &a->file},
                  {"--timeout", "SECONDS", "How long to wait", &a->timeout}},
      .run = [a] { return Run(*a); }};
}

const Subcommand kDrain(DrainCommand);

}  // namespace
}  // namespace kvferry::cli
