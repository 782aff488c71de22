// `kvferry worker`: the prefill process that `demo` and `bench` start.
#include "bench/rig/worker.h"

#include <memory>

#include "agent/base/status.h"
#include "cli/command.h"
#include "cli/security.h"

namespace kvferry::cli {
namespace {

Command WorkerCommand() {
  const auto security = std::make_shared<Security>();
  Command command{.name = "worker", .run = [security]() -> absl::StatusOr<int> {
                    KVFERRY_ASSIGN_OR_RETURN(const bench::Site site,
                                             security->ToSite());
                    KVFERRY_RETURN_IF_ERROR(bench::RunWorker(site));
                    return kSuccess;
                  }};
  security->AddOptions(command.options);
  return command;
}

const Subcommand kWorker(WorkerCommand);

}  // namespace
}  // namespace kvferry::cli
