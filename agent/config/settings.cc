// What each setting means.
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "agent/base/address.h"
#include "agent/base/status.h"
#include "agent/base/words.h"
#include "agent/config/config.h"
#include "agent/telemetry/log.h"

namespace kvferry::config {
namespace {

template <auto Field>
absl::Status SetAgent(Config& config, const Values& values) {
  if constexpr (std::is_same_v<decltype(Field), std::string AgentOptions::*>) {
    config.agent.*Field = values[0];
  } else {
    config.agent.*Field = values;
  }
  return absl::OkStatus();
}

template <auto Field>
absl::Status SetTls(Config& config, const Values& values) {
  if (!config.agent.tls) config.agent.tls.emplace();
  *config.agent.tls.*Field = values[0];
  return absl::OkStatus();
}

template <auto Field>
absl::Status SetLimit(Config& config, const Values& values) {
  KVFERRY_ASSIGN_OR_RETURN(config.agent.limits.*Field,
                           ParseNumber("it", values[0], 1, INT32_MAX));
  return absl::OkStatus();
}

absl::Status SetCopyThreads(Config& config, const Values& values) {
  KVFERRY_ASSIGN_OR_RETURN(config.agent.copy_threads,
                           ParseNumber("it", values[0], 1, 64));
  return absl::OkStatus();
}

absl::Status SetStagingBytes(Config& config, const Values& values) {
  KVFERRY_ASSIGN_OR_RETURN(config.agent.staging_bytes,
                           ParseNumber("it", values[0], 0, INT64_MAX));
  return absl::OkStatus();
}

absl::Status SetGpuSms(Config& config, const Values& values) {
  KVFERRY_ASSIGN_OR_RETURN(config.agent.gpu_sms,
                           ParseNumber("it", values[0], 0, 1024));
  return absl::OkStatus();
}

absl::Status SetInsecure(Config& config, const Values& values) {
  const std::string word = absl::AsciiStrToLower(values[0]);
  config.agent.insecure = word == "on";
  if (word == "on" || word == "off" ||
      absl::SimpleAtob(word, &config.agent.insecure)) {
    return absl::OkStatus();
  }
  return Invalid("it is ", Quoted(values[0]), ", but must be true or false");
}

absl::Status SetSocket(Config& config, const Values& values) {
  config.socket = values[0];
  return CheckSocketPath(config.socket);
}

absl::Status SetSocketMode(Config& config, const Values& values) {
  const absl::string_view digits = absl::StripPrefix(values[0], "0o");
  const auto [end, error] =
      std::from_chars(digits.begin(), digits.end(), config.socket_mode, 8);
  // A mode that a tool has turned into decimal, as 432 for 0660, fails too.
  if (error == std::errc() && end == digits.end() &&
      config.socket_mode <= 0777 && (config.socket_mode & 0600) == 0600) {
    return absl::OkStatus();
  }
  return Invalid("it is ", Quoted(values[0]),
                 ", but must be an octal mode in which the owner reads and "
                 "writes, such as \"0660\"");
}

absl::Status SetGrace(Config& config, const Values& values) {
  KVFERRY_ASSIGN_OR_RETURN(config.grace, ParseTime(values[0]));
  return absl::OkStatus();
}

absl::Status SetLog(Config& config, const Values& values) {
  KVFERRY_ASSIGN_OR_RETURN(config.log.level, telemetry::LevelName(values[0]));
  return absl::OkStatus();
}

absl::Status SetLogFormat(Config& config, const Values& values) {
  KVFERRY_ASSIGN_OR_RETURN(config.log.format, telemetry::FormatName(values[0]));
  return absl::OkStatus();
}

using Shown = std::optional<Values>;

Shown AsShown(const Shown& list) { return list; }
Shown AsShown(const std::string& text) {
  return text.empty() ? Shown() : Values{text};
}
Shown AsShown(bool flag) { return Values{flag ? "true" : "false"}; }
Shown AsShown(std::signed_integral auto number) { return Values{Cat(number)}; }
Shown AsShown(absl::Duration time) {
  return Values{absl::FormatDuration(time)};
}

// Follows the members, from a Config down.
template <auto... Members>
Shown Get(const Config& config) {
  return AsShown((config.*....*Members));
}

template <auto Field>
Shown GetTls(const Config& config) {
  return AsShown(config.agent.tls.value_or(Tls()).*Field);
}

Shown GetSocketMode(const Config& config) {
  return Values{absl::StrFormat("%04o", config.socket_mode)};
}

}  // namespace

std::string Setting::Flag() const {
  return "--" + absl::StrReplaceAll(key, {{".", "-"}, {"_", "-"}});
}

std::string Setting::Variable() const {
  return "KVFERRY_" +
         absl::AsciiStrToUpper(absl::StrReplaceAll(key, {{".", "_"}}));
}

const std::vector<Setting>& AllSettings() {
  using Options = AgentOptions;
  constexpr auto kAgent = &Config::agent;
  static const std::vector<Setting> kSettings = {
      {"socket", "PATH", "The Unix socket that engines attach to", SetSocket,
       Get<&Config::socket>},
      {"socket_mode", "OCTAL", "Its permissions (0600)", SetSocketMode,
       GetSocketMode},
      {"listen", "HOST:PORT", "Where peers connect (127.0.0.1, a free port)",
       SetAgent<&Options::listen>, Get<kAgent, &Options::listen>},
      {"advertise", "HOST[:PORT]", "The address in tickets (that of --listen)",
       SetAgent<&Options::advertise>, Get<kAgent, &Options::advertise>},
      {"http", "HOST:PORT", "Where to serve metrics and probes (nowhere)",
       SetAgent<&Options::http>, Get<kAgent, &Options::http>},
      {"data_ports", "FIRST-LAST", "Where a source accepts tcp links (any)",
       SetAgent<&Options::data_ports>, Get<kAgent, &Options::data_ports>},
      {"transports", "LIST",
       "Of shm, cuda-ipc, rdma, tcp and grpc; TLS needs rdma and tcp named",
       SetAgent<&Options::transports>, Get<kAgent, &Options::transports>},
      {"allow_peers", "LIST", "Addresses, ranges and names to dial (any)",
       SetAgent<&Options::allow_peers>, Get<kAgent, &Options::allow_peers>},
      {"copy_threads", "N", "Threads for large copies of host memory (2)",
       SetCopyThreads, Get<kAgent, &Options::copy_threads>},
      {"staging_bytes", "BYTES", "Slots for each GPU (256MiB)", SetStagingBytes,
       Get<kAgent, &Options::staging_bytes>},
      {"gpu_sms", "N",
       "The most SMs that copies occupy (8, or a quarter for cuda-ipc)",
       SetGpuSms, Get<kAgent, &Options::gpu_sms>},
      {"tls.cert", "FILE", "This host's certificate, for mutual TLS",
       SetTls<&Tls::cert>, GetTls<&Tls::cert>},
      {"tls.key", "FILE", "Its private key", SetTls<&Tls::key>,
       GetTls<&Tls::key>},
      {"tls.ca", "FILE", "The CA that signed its peers'", SetTls<&Tls::ca>,
       GetTls<&Tls::ca>},
      {"tls.server_name", "NAME",
       "The name in peers' certificates (their host)",
       SetTls<&Tls::server_name>, GetTls<&Tls::server_name>},
      {"insecure", "BOOL", "Go beyond loopback without TLS", SetInsecure,
       Get<kAgent, &Options::insecure>},
      {"limits.offers", "N", "Live offers of each engine",
       SetLimit<&Limits::offers>,
       Get<kAgent, &Options::limits, &Limits::offers>},
      {"limits.pulls", "N", "Pulls in flight of each engine",
       SetLimit<&Limits::pulls>, Get<kAgent, &Options::limits, &Limits::pulls>},
      {"limits.peers", "N", "Connections in each direction",
       SetLimit<&Limits::peers>, Get<kAgent, &Options::limits, &Limits::peers>},
      {"limits.early_arrivals", "N", "Names asked for before their offer",
       SetLimit<&Limits::early_arrivals>,
       Get<kAgent, &Options::limits, &Limits::early_arrivals>},
      {"limits.names", "N", "Named offers of each engine in 120 s",
       SetLimit<&Limits::names>, Get<kAgent, &Options::limits, &Limits::names>},
      {"grace", "SECONDS", "How long SIGTERM may drain (30)", SetGrace,
       Get<&Config::grace>},
      {"log", "LEVEL", "debug, info, warning or off (info)", SetLog,
       Get<&Config::log, &LogOptions::level>},
      {"log_format", "FORMAT", "text or json (text)", SetLogFormat,
       Get<&Config::log, &LogOptions::format>}};
  return kSettings;
}

absl::StatusOr<absl::Duration> ParseTime(const std::string& text) {
  absl::Duration time;
  const std::string packed =
      absl::AsciiStrToLower(absl::StrReplaceAll(text, {{" ", ""}}));
  if ((absl::ParseDuration(packed, &time) ||
       absl::ParseDuration(packed + "s", &time)) &&
      time >= absl::ZeroDuration()) {
    return time;
  }
  return Invalid("it is ", Quoted(text),
                 ", but must be seconds, or a time such as 90s or 2m");
}

}  // namespace kvferry::config
