// `kvferry serve`: the sidecar.
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>

#include "agent/base/file.h"
#include "agent/base/status.h"
#include "cli/command.h"
#include "cli/local_sidecar.h"
#include "server/sidecar.h"

namespace kvferry::cli {
namespace {

struct ServeArguments {
  std::string file;
  std::map<std::string, std::string> flags;  // By key.
  bool check = false;
};

// Before any thread starts, so that no thread takes the signals.
absl::StatusOr<File> CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  File file(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!file.open()) return Exhausted("cannot watch for signals: ", LastError());
  // A log pipe that has closed is no reason to drop every offer.
  std::signal(SIGPIPE, SIG_IGN);  // NOLINT(cert-err33-c)
  return file;
}

// Engines pass it a file for each memfd of each pool.
void RaiseLimitOnFiles() {
  rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

absl::StatusOr<int> RunServe(const ServeArguments& arguments) {
  KVFERRY_ASSIGN_OR_RETURN(const File stop, CatchStopSignals());
  KVFERRY_ASSIGN_OR_RETURN(config::Config config,
                           config::ReadConfig(arguments.file, arguments.flags));
  if (config.log.level.empty()) config.log.level = "info";
  KVFERRY_RETURN_IF_ERROR(config::StartLogging(config));
  KVFERRY_RETURN_IF_ERROR(NeedSocket(config.socket));
  KVFERRY_RETURN_IF_ERROR(config::CheckAgent(config));
  if (arguments.check) {
    std::cout << config::Show(config);
    return kSuccess;
  }
  RaiseLimitOnFiles();
  KVFERRY_RETURN_IF_ERROR(server::Serve(config, stop.fd()));
  return kSuccess;
}

Command ServeCommand() {
  const auto a = std::make_shared<ServeArguments>();
  Command command{
      .name = "serve",
      .summary = "Run the sidecar, which engines attach to",
      .footer =
          R"(Each setting is also a key in the file and a variable: --tls-cert is `cert`
under `tls`, and KVFERRY_TLS_CERT. Flags beat variables, which beat the file.
SIGTERM drains, and a second one stops at once.

Example:
  kvferry serve --socket /tmp/kvferry.sock --http 127.0.0.1:9400)",
      .options = {{"--config", "FILE", "Settings, as YAML", &a->file},
                  {"--check", "",
                   "Check the settings, print them as understood, and exit",
                   &a->check}},
      .run = [a] { return RunServe(*a); }};
  for (const config::Setting& setting : config::AllSettings()) {
    command.options.push_back(
        {.name = setting.Flag(),
         .value = setting.value,
         .help = setting.help,
         .target = &a->flags[setting.key],
         .implied = setting.value == "BOOL" ? "true" : ""});
  }
  command.Suggest("--log", {"debug", "info", "warning", "off"});
  command.Suggest("--log-format", {"text", "json"});
  return command;
}

const Subcommand kServe(ServeCommand);

}  // namespace
}  // namespace kvferry::cli
