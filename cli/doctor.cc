// `kvferry doctor`: which transports work, and how to fix those that do not.
#include "cli/doctor.h"

#include <array>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/strings/str_format.h"
#include "agent/base/status.h"
#include "agent/telemetry/log.h"
#include "cli/command.h"
#include "cli/security.h"
#include "nlohmann/json.hpp"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

// In the order of Finding::Verdict.
constexpr std::array kVerdicts = {"works", "likely", "fails"};

const char* VerdictOf(const Finding& finding) {
  return kVerdicts[static_cast<int>(finding.verdict)];
}

// Prints each line at once, or at the end all of it as JSON.
class Printout final : public Chart {
 public:
  // `withholds` is for an agent that has TLS and names no transports.
  Printout(bool json, bool withholds) : json_(json), withholds_(withholds) {}

  void Fact(const std::string& section, const std::string& name,
            const std::string& value) override {
    report_[section][name] = Printable(value);
    Line(section == "host" ? "This host" : "The peer",
         absl::StrFormat("  %-12s", name), value);
  }

  void Check(const std::string& name, const Finding& found) override {
    const auto kind = FindTransport(name);
    const bool withheld = withholds_ && kind && LeavesHostUnencrypted(*kind);
    Finding finding = found;
    if (withheld && !finding.failed()) {
      finding.fixes.emplace_back(kWhyWithheld);
    }
    auto& entry = report_["checks"][name];
    entry = {{"verdict", VerdictOf(finding)},
             {"detail", Printable(finding.detail)},
             {"fixes", nlohmann::ordered_json::array()}};
    Line("Checks", absl::StrFormat("  %-12s%-8s", name, VerdictOf(finding)),
         finding.detail);
    for (const std::string& fix : finding.fixes) {
      entry["fixes"].push_back(Printable(fix));
      Line("Checks", absl::StrFormat("%-14s%-8s", "", "fix:"), fix);
    }
    if (withheld) return;
    if (kind) {
      if (finding.verdict == Finding::Verdict::kWorks) working_.insert(*kind);
      if (finding.verdict == Finding::Verdict::kLikely) likely_.insert(*kind);
      any_transport_failed_ |= finding.failed();
    } else if (name != "mapping" && name != "data_ports") {
      blocked_ |= finding.failed();
    }
  }

  // With `all`, no transport that was checked may fail. Else one must work.
  bool Conclude(bool all) {
    // A peer may let this user try none.
    likely_.erase(Transport::kCudaIpc);
    const bool tried = !working_.empty();
    if (!tried) working_ = likely_;
    const bool ok =
        !blocked_ && (all ? !any_transport_failed_ : !working_.empty());
    // cuda-ipc is no link, and goes with any of the others.
    working_.erase(Transport::kCudaIpc);
    const std::string best(working_.empty() ? "" : Name(*working_.begin()));
    report_["best"] = best;
    report_["ok"] = ok;
    if (json_) {
      std::cout << report_.dump(2, ' ', /*ensure_ascii=*/true) << "\n";
    } else if (blocked_) {
      std::cout << "\nPulls would fail; see the fixes above.\n";
    } else if (!best.empty()) {
      std::cout << "\nThe best transport that "
                << (tried ? "works" : "is likely to work") << " is " << best
                << ".\n";
    } else if (!ok) {
      std::cout << "\nNo transport works; see the fixes above.\n";
    }
    return ok;
  }

 private:
  void Line(const std::string& heading, const std::string& label,
            const std::string& text) {
    if (json_) return;
    if (heading != heading_) {
      std::cout << (heading_.empty() ? "" : "\n") << heading << "\n";
      heading_ = heading;
    }
    std::cout << label << trial::Wrap(Printable(text), label.size()) << "\n"
              << std::flush;
  }

  const bool json_;
  const bool withholds_;
  nlohmann::ordered_json report_;
  std::string heading_;
  Kinds working_;
  Kinds likely_;
  bool any_transport_failed_ = false;
  bool blocked_ = false;  // By something that every transport needs.
};

struct Arguments {
  std::string peer;
  std::vector<std::string> transports;
  std::string data_ports;
  bool json = false;
  double timeout = 10;
  Security security;
};

std::vector<std::string> TransportNames() {
  return {kTransportNames.begin(), kTransportNames.end()};
}

absl::StatusOr<Kinds> KindsOf(const std::vector<std::string>& chosen) {
  const std::vector<std::string> names = TransportNames();
  Kinds kinds;
  for (const std::string& name : chosen.empty() ? names : chosen) {
    KVFERRY_ASSIGN_OR_RETURN(const size_t index,
                             trial::Choose("transport", name, names));
    kinds.insert(static_cast<Transport>(index));
  }
  return kinds;
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  // The findings quote what is worth it. The variable is for child processes.
  telemetry::SetDefaultLevel(LogLevel::kOff);
  KVFERRY_RETURN_IF_ERROR(ConfigureLogging({}));
  setenv("KVFERRY_LOG", "off", /*overwrite=*/0);

  KVFERRY_ASSIGN_OR_RETURN(const Kinds kinds, KindsOf(arguments.transports));
  KVFERRY_ASSIGN_OR_RETURN(const AgentOptions options,
                           arguments.security.OptionsOfAgent(
                               {{"data_ports", arguments.data_ports}}));
  const std::optional<Tls>& tls = options.tls;
  KVFERRY_ASSIGN_OR_RETURN(const Duration timeout,
                           TimeoutOf(arguments.timeout));
  PortRange ports;
  if (!options.data_ports.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(ports, PortRange::Parse(options.data_ports));
  }
  std::optional<Remote> peer;
  if (!arguments.peer.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(peer, Remote::From(arguments.peer, tls, timeout));
  }

  Printout printout(arguments.json,
                    tls && !options.transports && arguments.transports.empty());
  const Equipment equipment = Equipment::Survey();
  equipment.Describe(printout);
  if (ports.first != 0) printout.Check("data_ports", ExaminePorts(ports));
  if (peer) {
    ExaminePeer(equipment, *peer, options, kinds, printout);
  } else {
    ExamineHere(equipment, kinds, timeout, printout);
  }
  // What a peer makes of the certificate counts for more than this side's view.
  if (tls && !peer) printout.Check("tls", ExamineCertificate(*tls));
  return printout.Conclude(/*all=*/!arguments.transports.empty()) ? kSuccess
                                                                  : kFailure;
}

Command DoctorCommand() {
  const auto arguments = std::make_shared<Arguments>();
  Command command{
      .name = "doctor",
      .summary = "Try each transport, here or to a peer, and say how to fix it",
      .footer =
          "Examples:\n  kvferry doctor\n"
          "  kvferry doctor 10.0.0.7:7400 --transports rdma\n"
          "Without a PEER, it contacts nothing beyond loopback. It exits with "
          "1 if no\ntransport works, or if one of --transports does not.",
      .options = {{"PEER", "HOST[:PORT]",
                   "A running agent; the usual port is 7400", &arguments->peer},
                  {"--transports,--transport", "NAME,...",
                   "Try only these, and require each", &arguments->transports},
                  {"--data-ports", "FIRST-LAST",
                   "Check that a source could accept tcp links on these ports",
                   &arguments->data_ports},
                  {"--json", "", "Print JSON", &arguments->json},
                  {"--timeout", "SECONDS", "How long each trial may take",
                   &arguments->timeout}},
      .run = [arguments] { return Run(*arguments); }};
  arguments->security.AddOptions(command.options);
  command.Suggest("--transports,--transport", TransportNames());
  return command;
}

const Subcommand kDoctor(DoctorCommand);

}  // namespace
}  // namespace kvferry::cli
