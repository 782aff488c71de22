// `kvferry bench`: chooses the cases, runs them and writes the results.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>

#include "agent/base/status.h"
#include "bench/suites/run.h"
#include "bench/suites/sweep.h"
#include "cli/command.h"
#include "cli/security.h"
#include "trial/pools/catalog.h"
#include "trial/pools/memory.h"
#include "trial/rig/measure.h"
#include "trial/rig/worker.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

using bench::Suite;

constexpr int kDefaultPort = 7410;

struct Output {
  std::string (*format)(const bench::Results&);
  std::string path;  // "-" is stdout.
};

struct Arguments {
  std::vector<std::string> suites;
  bench::Sweep sweep;
  std::string size = "256MiB";
  std::string rounds;
  std::string duration;
  std::vector<std::string> only;
  bool list = false;
  bool targets = false;
  std::vector<std::string> prefill_nics, decode_nics;
  std::string data_ports = "7500-7999";
  std::string listen;
  std::string connect;
  Security security;
  Output outputs[3] = {{bench::ToJson}, {bench::ToCsv}, {bench::ToHtml}};
};

absl::Status Listen(const Arguments& arguments, trial::Site site) {
  if (!arguments.connect.empty() || !arguments.suites.empty() ||
      arguments.sweep.HasPoints()) {
    return Invalid("--listen only serves; choose the cases on the other host, ",
                   "with --connect");
  }
  KVFERRY_ASSIGN_OR_RETURN(site.address,
                           Address::Parse(arguments.listen, kDefaultPort));
  KVFERRY_RETURN_IF_ERROR(Annotate(
      "--data-ports", PortRange::Parse(arguments.data_ports).status()));
  KVFERRY_RETURN_IF_ERROR(trial::UseNics(arguments.prefill_nics));
  std::vector<std::string> options = arguments.security.ToArguments();
  options.push_back("--data-ports=" + arguments.data_ports);
  return trial::ServeWorkers(site, options, [](const Address& address) {
    std::cout << "Listening on " << address.ToString()
              << "\nRun `kvferry bench --connect` on the other host. "
                 "Ctrl-C stops this one.\n"
              << std::flush;
  });
}

absl::StatusOr<bench::Settings> ReadSettings(const Arguments& arguments,
                                             const trial::Site& site) {
  bench::Settings settings{.site = site, .targets = arguments.targets};
  settings.site.prefill_nics = arguments.prefill_nics;
  KVFERRY_RETURN_IF_ERROR(trial::UseNics(arguments.decode_nics));
  if (!arguments.connect.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(settings.site.address,
                             Address::Parse(arguments.connect, kDefaultPort));
  } else if (site.tls) {
    return Invalid("the TLS options go with --listen or --connect");
  }
  KVFERRY_ASSIGN_OR_RETURN(
      settings.size,
      trial::ParseNumber("--size", arguments.size, 1 << 20, int64_t{1} << 40));
  if (!arguments.rounds.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(settings.rounds,
                             trial::ParseNumber("--rounds", arguments.rounds, 1,
                                                trial::kMostRounds));
  }
  if (!arguments.duration.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(
        const int64_t seconds,
        trial::ParseNumber("--duration", arguments.duration, 1, 86400));
    settings.duration = std::chrono::seconds(seconds);
  }
  KVFERRY_ASSIGN_OR_RETURN(
      settings.paths, bench::Paths(arguments.sweep, !settings.site.address));
  KVFERRY_ASSIGN_OR_RETURN(settings.points,
                           bench::Points(arguments.sweep, settings.size));
  return settings;
}

// The suites that were asked for, with only the cases that were.
absl::StatusOr<std::vector<Suite>> Select(const Arguments& arguments,
                                          const bench::Settings& settings) {
  std::vector<Suite> suites = bench::Suites(settings);
  std::vector<std::string> names;
  names.reserve(suites.size() + 1);
  for (const Suite& suite : suites) names.push_back(suite.table.suite);
  names.emplace_back("all");
  for (const Output& output : arguments.outputs) {
    if (std::ranges::count(names, output.path) > 0) {
      return Invalid("the suite ", output.path,
                     " was taken for a file's name; put it before the options");
    }
  }
  std::vector<bool> wanted(names.size());
  wanted[0] = arguments.suites.empty();
  for (const std::string& name : arguments.suites) {
    KVFERRY_ASSIGN_OR_RETURN(const size_t i,
                             trial::Choose("suite", name, names));
    wanted[i] = true;
  }
  if (arguments.sweep.HasPoints() && !wanted[0] && !wanted.back()) {
    return Invalid("only the transfer suite takes options that choose pools, ",
                   "tokens, concurrency or peers");
  }
  const auto unwanted = [&](const bench::Case& one) {
    return !arguments.only.empty() &&
           std::ranges::none_of(arguments.only, [&](const std::string& part) {
             return trial::Fold(one.name).find(trial::Fold(part)) !=
                    std::string::npos;
           });
  };
  std::vector<Suite> selected;
  for (size_t i = 0; i < suites.size(); ++i) {
    const bool possible = !suites[i].one_host || !settings.site.address;
    if (wanted[i] && !possible) {
      return Invalid("the ", names[i], " suite runs on one host only");
    }
    std::erase_if(suites[i].cases, unwanted);
    if ((wanted[i] || wanted.back()) && possible && !suites[i].cases.empty()) {
      selected.push_back(std::move(suites[i]));
    }
  }
  if (selected.empty()) {
    return Invalid("--only matches no case; use --list without it to see them");
  }
  return selected;
}

// Before the run, so that a mistyped path costs no results.
absl::Status CheckWritable(const std::string& path) {
  if (path.empty() || path == "-") return absl::OkStatus();
  std::error_code ignored;
  const bool existed = std::filesystem::exists(path, ignored);
  if (!std::ofstream(path, std::ios::app)) {
    return Invalid("cannot write ", trial::Quoted(path), ": ", LastError());
  }
  if (!existed) std::filesystem::remove(path, ignored);
  return absl::OkStatus();
}

absl::Status Write(const Output& output, const bench::Results& results) {
  if (output.path == "-") {
    std::cout << output.format(results);
  } else if (!output.path.empty()) {
    std::ofstream file(output.path);
    if (!(file << output.format(results) << std::flush)) {
      return Unavailable("cannot write ", trial::Quoted(output.path), ": ",
                         LastError());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  KVFERRY_ASSIGN_OR_RETURN(const trial::Site site, arguments.security.ToSite());
  if (!arguments.listen.empty()) return Listen(arguments, site);
  KVFERRY_ASSIGN_OR_RETURN(const bench::Settings settings,
                           ReadSettings(arguments, site));
  KVFERRY_ASSIGN_OR_RETURN(std::vector<Suite> suites,
                           Select(arguments, settings));
  if (arguments.list) {
    std::vector<std::vector<std::string>> rows = {{"suite", "path", "case"}};
    for (const Suite& suite : suites) {
      for (const bench::Case& one : suite.cases) {
        rows.push_back({suite.table.suite, bench::Name(one.path), one.name});
      }
    }
    std::cout << trial::Tabulate(rows);
    return kSuccess;
  }
  const auto piped = std::ranges::count(arguments.outputs, "-", &Output::path);
  if (piped > 1)
    return Invalid("only one of --json, --csv and --html can go to stdout");
  for (const Output& output : arguments.outputs) {
    KVFERRY_RETURN_IF_ERROR(CheckWritable(output.path));
  }

  bench::Results results;
  KVFERRY_ASSIGN_OR_RETURN(results.setting, bench::DescribeSetting(settings));
  absl::Status status = bench::RunSuites(
      suites, settings, piped > 0 ? std::cerr : std::cout, results);
  for (const Output& output : arguments.outputs) {
    status.Update(Write(output, results));
  }
  KVFERRY_RETURN_IF_ERROR(status);
  return kSuccess;
}

Command BenchCommand() {
  const auto a = std::make_shared<Arguments>();
  bench::Sweep& s = a->sweep;
  const auto output = [&](const char* name, const char* help, int index) {
    return Option{name, "FILE", help, &a->outputs[index].path, false, "-"};
  };
  Command command{
      .name = "bench",
      .summary = "Measure transfers between real processes",
      .footer =
          R"(A LIST is values separated by commas, and every combination runs. In PAIRS, a
value may be SOURCE:DESTINATION. In SIZES, it may be a range such as 4KiB-1MiB,
whose steps double. `kvferry presets` lists the names.

Examples:
  kvferry bench
  kvferry bench --piece 4KiB --transport shm --memory shared
  kvferry bench --model qwen3-32b --layout vllm:sglang --tp 4:1,1:4 --dtype bf16:fp8
  kvferry bench --model ./my-model --tokens 512-8k --concurrency 1-8 --html a.html
  kvferry bench all --html results.html
  kvferry bench --listen 0.0.0.0 --insecure      # on the prefill host
  kvferry bench --connect prefill-0 --insecure   # on the decode host)",
      .options =
          {{"SUITE", "",
            "transfer (the default), convert, pages, scale,\nsubmit, latency, "
            "overlap, borrow, outcomes,\ncontrol, digests, sidecar, or all",
            &a->suites},
           {"--piece", "SIZES", "Piece sizes (256,4KiB,32KiB)", &s.piece},
           {"--model", "LIST",
            "Presets, model folders, config.json or pool files", &s.model},
           {"--layout", "PAIRS", "Layouts", &s.layout},
           {"--tp", "PAIRS", "Tensor parallel sizes", &s.tp},
           {"--pp", "PAIRS", "Pipeline parallel sizes", &s.pp},
           {"--cp", "PAIRS", "Context parallel sizes", &s.cp},
           {"--token-block", "PAIRS",
            "Tokens that a context rank takes in a row", &s.token_block},
           {"--page-size", "PAIRS", "Tokens in a page", &s.page_size},
           {"--dtype", "PAIRS", "Types; loss is allowed", &s.dtype},
           {"--tokens", "SIZES", "Request lengths (what --size holds)",
            &s.tokens},
           {"--concurrency", "SIZES", "Requests at once from each peer (1)",
            &s.concurrency},
           {"--peers", "SIZES", "Prefill processes (1)", &s.peers},
           {"--transports,--transport", "LIST",
            "Of shm, cuda-ipc, rdma, tcp, grpc (shm,tcp)", &s.transport},
           {"--memory", "PAIRS", "host, shared or cuda", &s.memory},
           {"--gpu", "PAIR", "Which visible GPU holds cuda memory", &s.gpu},
           {"--prefill-nics", "LIST",
            "RDMA ports, such as mlx5_0:1 (the nearest)", &a->prefill_nics},
           {"--decode-nics", "LIST", "Likewise", &a->decode_nics},
           {"--copy-threads", "LIST", "Each agent's copy threads",
            &s.copy_threads},
           {"--size", "BYTES", "Of one round, and the least of a pool",
            &a->size},
           {"--rounds", "N", "Timed rounds of each case", &a->rounds},
           {"--duration", "SECONDS", "Keep each transfer case going this long",
            &a->duration},
           {"--only", "LIST", "Run the cases whose names hold one of these",
            &a->only},
           {"--list", "", "Show the cases and run none", &a->list},
           {"--targets", "", "Also show the speeds that kvferry aims for",
            &a->targets},
           output("--json", "Write JSON to the file, or else to stdout", 0),
           output("--csv", "Likewise CSV", 1),
           output("--html", "Likewise a page with plots", 2),
           {"--listen", "HOST[:PORT]", "Be the prefill host (port 7410)",
            &a->listen},
           {"--data-ports", "FIRST-LAST",
            "The further ports that a listener opens", &a->data_ports},
           {"--connect", "HOST[:PORT]", "Pull from a host that listens",
            &a->connect}},
      .run = [a] { return Run(*a); }};
  a->security.AddOptions(command.options);
  command.Suggest("SUITE", {"transfer", "convert", "pages", "digests", "scale",
                            "submit", "latency", "overlap", "borrow",
                            "outcomes", "control", "sidecar", "all"});
  command.Suggest("--model", trial::ModelNames(), /*files=*/true);
  command.Suggest("--layout", trial::LayoutNames());
  command.Suggest("--memory", trial::MemoryKindNames());
  command.Suggest("--transports,--transport",
                  {"shm", "cuda-ipc", "rdma", "tcp", "grpc"});
  return command;
}

const Subcommand kBench(BenchCommand);

}  // namespace
}  // namespace kvferry::cli
