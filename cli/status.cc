// `kvferry status`: what a running agent holds, and what it is doing.
#include <iostream>
#include <memory>

#include "absl/strings/str_join.h"
#include "agent/base/status.h"
#include "agent/telemetry/log.h"
#include "agent/transport/grpc/control_plane.h"
#include "cli/command.h"
#include "cli/local_sidecar.h"
#include "cli/remote.h"
#include "cli/security.h"
#include "kvferry/v1/monitor.pb.h"
#include "nlohmann/json.hpp"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using trial::FormatBytes;
using trial::FormatCount;
using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;
using v1::AgentStatus;

Json JsonOf(const Message& message);

// `index` is -1 for a field that is not repeated. No list holds numbers.
Json JsonOf(const Message& message, const FieldDescriptor* field, int index) {
  const auto& get = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return JsonOf(index < 0 ? get.GetMessage(message, field)
                              : get.GetRepeatedMessage(message, field, index));
    case FieldDescriptor::CPPTYPE_STRING:
      return index < 0 ? get.GetString(message, field)
                       : get.GetRepeatedString(message, field, index);
    case FieldDescriptor::CPPTYPE_BOOL:
      return get.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return get.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_INT32:
      return get.GetInt32(message, field);
    case FieldDescriptor::CPPTYPE_INT64:
      return get.GetInt64(message, field);
    case FieldDescriptor::CPPTYPE_UINT32:
      return get.GetUInt32(message, field);
    case FieldDescriptor::CPPTYPE_UINT64:
      return get.GetUInt64(message, field);
    default:
      return nullptr;
  }
}

// Protobuf's own JSON would put 64-bit numbers in quotes.
Json JsonOf(const Message& message) {
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    Json& value = object[std::string(field->name())];
    if (!field->is_repeated()) {
      value = JsonOf(message, field, -1);
      continue;
    }
    value = Json::array();
    for (int j = 0; j < message.GetReflection()->FieldSize(message, field);
         ++j) {
      value.push_back(JsonOf(message, field, j));
    }
  }
  return object;
}

std::string Span(int64_t first, int64_t last) {
  if (last < first) return "none";
  return first == last ? Cat(first) : Cat(first, "-", last);
}

std::string Age(double seconds) {
  if (seconds < 600) return trial::FormatSeconds(std::max(seconds, 0.0));
  if (seconds < 7200) return Cat(FormatCount(seconds / 60), " min");
  return Cat(FormatCount(std::min(seconds / 3600, 1e9)), " h");
}

std::string LayersOf(const AgentStatus::Pool& pool) {
  if (pool.layers() == 0) return "none";
  const int64_t first = pool.first_layer();
  const int64_t last = pool.last_layer();
  return Cat(
      last - first + 1 == pool.layers() ? "" : Cat(pool.layers(), " of "),
      Span(first, last));
}

Row RowOf(const AgentStatus::Pool& pool) {
  return {Cat(pool.id()),
          pool.model(),
          Cat(pool.memory(), pool.mappable() ? ", mappable" : ""),
          absl::StrJoin(pool.parts(), ","),
          absl::StrJoin(pool.types(), ","),
          LayersOf(pool),
          Cat(Span(pool.first_head(),
                   int64_t{pool.first_head()} + pool.heads() - 1),
              " of ", pool.total_heads()),
          Cat(pool.rank(), " of ", pool.ranks()),
          FormatCount(pool.page_size()),
          FormatCount(pool.pages()),
          FormatCount(pool.pages_held())};
}

Row RowOf(const AgentStatus::Engine& engine) {
  return {engine.process() == 0 ? "hidden" : Cat(engine.process()),
          Cat(engine.user())};
}

Row RowOf(const AgentStatus::Peer& peer) {
  return {peer.role(), peer.address(), peer.transport(), peer.state(),
          peer.fallback()};
}

Row RowOf(const AgentStatus::Plan& plan) {
  return {plan.role(),
          plan.peer(),
          Cat(plan.source_pool(), " -> ", plan.destination_pool()),
          Cat(plan.mode(), plan.lossy() ? ", lossy" : "",
              plan.mapped() ? ", mapped" : ""),
          FormatBytes(plan.token_bytes()),
          plan.reason()};
}

Row RowOf(const AgentStatus::Offer& offer) {
  return {Cat(offer.id()),
          Cat(offer.pool()),
          FormatCount(offer.tokens()),
          Cat(offer.ready_layers(), " of ", offer.layers()),
          offer.ranks() == 0
              ? "0"
              : Cat(offer.released_ranks(), " of ", offer.ranks()),
          Age(offer.age_seconds()),
          Age(offer.seconds_left())};
}

Row RowOf(const AgentStatus::Pull& pull) {
  const int64_t more = int64_t{pull.tickets()} - pull.sources_size();
  return {
      Cat(pull.id()),
      Cat(pull.pool()),
      pull.state(),
      Cat(FormatBytes(pull.bytes_done()), " of ", FormatBytes(pull.bytes())),
      Age(pull.age_seconds()),
      Age(pull.seconds_left()),
      Cat(pull.waits_for(), ", ", Age(pull.waited_seconds())),
      Cat(absl::StrJoin(pull.sources(), ","),
          more > 0 ? Cat(" and ", more, " more") : "")};
}

template <typename Entries>
void PrintList(const char* name, int64_t count, const Entries& entries,
               Row heading) {
  std::cout << "\n" << name << ": " << FormatCount(count);
  if (entries.size() < count)
    std::cout << ", of which " << entries.size() << " follow";
  std::cout << "\n";
  if (entries.empty()) return;
  std::vector<Row> rows = {std::move(heading)};
  for (const auto& entry : entries) {
    // The text is another process's, and this is a terminal.
    for (std::string& cell : rows.emplace_back(RowOf(entry))) {
      cell = Printable(cell);
    }
  }
  std::cout << trial::Tabulate(rows);
}

void Print(const AgentStatus& status) {
  const auto& totals = status.totals();
  const auto& counts = status.counts();
  std::cout
      << Printable(Cat("kvferry ", status.version(), " at ", status.address(),
                       ": ", status.ready() ? "ready" : "draining", ", up ",
                       Age(status.uptime_seconds())))
      << "\n"
      << Printable(Cat("Allows ", absl::StrJoin(status.transports(), ", "),
                       status.http_address().empty() ? "" : "; HTTP on ",
                       status.http_address()))
      << "\nPulls ended: " << FormatCount(totals.pulls_succeeded())
      << " succeeded, " << FormatCount(totals.pulls_failed())
      << " failed\nOffers ended: " << FormatCount(totals.offers_released())
      << " released, " << FormatCount(totals.offers_expired()) << " expired, "
      << FormatCount(totals.offers_revoked()) << " revoked\n";
  if (counts.engines() > 0) {
    PrintList("Engines", counts.engines(), status.engines(),
              {"Process", "User"});
  }
  PrintList("Pools", counts.pools(), status.pools(),
            {"Pool", "Model", "Memory", "Parts", "Type", "Layers", "Heads",
             "Rank", "Page size", "Pages", "Held"});
  PrintList("Peers", counts.peers(), status.peers(),
            {"Role", "Address", "Transport", "State", "Fallback"});
  PrintList("Plans", counts.plans(), status.plans(),
            {"Role", "Peer", "Pools", "Mode", "Per token", "Reason"});
  PrintList("Offers", counts.offers(), status.offers(),
            {"Offer", "Pool", "Tokens", "Layers ready", "Ranks released", "Age",
             "Lease left"});
  PrintList("Pulls", counts.pulls(), status.pulls(),
            {"Pull", "Pool", "State", "Moved", "Age", "Time left", "Waits for",
             "Sources"});
}

struct Arguments {
  std::string address;
  std::string socket;
  std::string file;
  bool json = false;
  double timeout = 5;
  Security security;
};

absl::StatusOr<std::string> AddressOf(const Arguments& arguments) {
  if (!arguments.address.empty()) return arguments.address;
  KVFERRY_ASSIGN_OR_RETURN(const config::Config config,
                           FindSidecar(arguments.socket, arguments.file));
  if (config.socket.empty()) {
    return Invalid(
        "name the agent: its ADDRESS, or a sidecar's --socket or --config");
  }
  KVFERRY_ASSIGN_OR_RETURN(const SidecarState state, AskSidecar(config.socket));
  KVFERRY_ASSIGN_OR_RETURN(Address address,
                           Address::Parse(state.listen_address));
  if (const auto ip = address.ip(); ip && ip->wildcard()) {
    address.host = ip->v4() ? "127.0.0.1" : "::1";
  }
  return address.ToString();
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  // gRPC's own lines would only repeat the error.
  telemetry::SetDefaultLevel(LogLevel::kOff);
  KVFERRY_RETURN_IF_ERROR(ConfigureLogging({}));
  KVFERRY_ASSIGN_OR_RETURN(
      const AgentOptions options,
      arguments.security.OptionsOfAgent({}, arguments.file));
  KVFERRY_ASSIGN_OR_RETURN(const std::string address, AddressOf(arguments));
  KVFERRY_ASSIGN_OR_RETURN(const Duration timeout,
                           TimeoutOf(arguments.timeout));
  KVFERRY_ASSIGN_OR_RETURN(const Remote remote,
                           Remote::From(address, options.tls, timeout));
  AgentStatus status;
  KVFERRY_RETURN_IF_ERROR(remote.Ask(transport::kGetStatusMethod, status));
  if (arguments.json) {
    std::cout << JsonOf(status).dump(2, ' ', /*ensure_ascii=*/true) << "\n";
  } else {
    Print(status);
  }
  return kSuccess;
}

Command StatusCommand() {
  const auto arguments = std::make_shared<Arguments>();
  Command command{
      .name = "status",
      .summary = "List a running agent's pools, peers, plans and work",
      .footer =
          "Examples:\n  kvferry status 127.0.0.1:7400\n"
          "  kvferry status --socket /tmp/kvferry.sock\n"
          "  kvferry status 10.0.0.7 --tls-cert tls.crt --tls-key tls.key "
          "--tls-ca ca.crt --json\n"
          "Without TLS options, it takes those of KVFERRY_CONFIG and "
          "KVFERRY_*.",
      .options = {{"ADDRESS", "HOST[:PORT]",
                   "Where the agent listens; the usual port is 7400",
                   &arguments->address},
                  {"--socket", "PATH",
                   "In place of ADDRESS, a sidecar's socket",
                   &arguments->socket},
                  {"--config", "FILE", "Or its settings, with its TLS files",
                   &arguments->file},
                  {"--json", "", "Print JSON", &arguments->json},
                  {"--timeout", "SECONDS", "How long to wait for the answer",
                   &arguments->timeout}},
      .run = [arguments] { return Run(*arguments); }};
  arguments->security.AddOptions(command.options);
  return command;
}

const Subcommand kStatus(StatusCommand);

}  // namespace
}  // namespace kvferry::cli
