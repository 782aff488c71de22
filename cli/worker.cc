// `kvferry worker`: the prefill process that `demo` and `bench` start.
#include "trial/rig/worker.h"
#include "trial/rig/sidecar.h"

#include <memory>

#include "agent/base/status.h"
#include "cli/command.h"
#include "cli/security.h"

namespace kvferry::cli {
namespace {

struct Arguments {
  Security security;
  std::string sidecar;
  std::string data_ports;
  std::string serve;
  std::string transport;
  int64_t copy_threads = 0;
};

absl::StatusOr<int> Run(const Arguments& arguments) {
  if (!arguments.serve.empty()) {
    KVFERRY_RETURN_IF_ERROR(trial::Sidecar::Serve(
        arguments.serve,
        {.transport = arguments.transport,
         .copy_threads = static_cast<int>(arguments.copy_threads)}));
    return kSuccess;
  }
  KVFERRY_ASSIGN_OR_RETURN(trial::Site site, arguments.security.ToSite());
  site.data_ports = arguments.data_ports;
  site.sidecar = arguments.sidecar;
  KVFERRY_RETURN_IF_ERROR(trial::RunWorker(site));
  return kSuccess;
}

Command WorkerCommand() {
  const auto a = std::make_shared<Arguments>();
  Command command{
      .name = "worker",
      .options = {{"--sidecar", "PATH", "Attach to this sidecar", &a->sidecar},
                  {"--data-ports", "FIRST-LAST", "Where to listen",
                   &a->data_ports},
                  {"--serve", "PATH", "Be a sidecar instead", &a->serve},
                  {"--transport", "NAME", "For --serve", &a->transport},
                  {"--copy-threads", "N", "For --serve", &a->copy_threads}},
      .run = [a] { return Run(*a); }};
  a->security.AddOptions(command.options);
  return command;
}

const Subcommand kWorker(WorkerCommand);

}  // namespace
}  // namespace kvferry::cli
