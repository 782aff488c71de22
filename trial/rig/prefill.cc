#include "trial/rig/prefill.h"

#include <cmath>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "trial/rig/buffer.h"

namespace kvferry::trial {
namespace {

constexpr int kStartSeconds = 30;
constexpr int kAnswerSeconds = 300;  // Filling a large pool takes a while.

}  // namespace

Prefill::Prefill(std::unique_ptr<Child> child, Socket socket, std::string host)
    : child_(std::move(child)),
      channel_(std::move(socket)),
      host_(std::move(host)) {}

absl::StatusOr<std::unique_ptr<Prefill>> Prefill::Start(
    const Site& site, const Path& path, const Sidecar* sidecar) {
  Message order;
  order.Set("version", std::string(Version()))
      .Set("transport", path.transport)
      .Set("nics", absl::StrJoin(site.prefill_nics, ","))
      .Set("copy_threads", path.copy_threads);
  std::unique_ptr<Prefill> prefill;
  if (site.address) {
    KVFERRY_RETURN_IF_ERROR(site.CheckSecurity());
    KVFERRY_ASSIGN_OR_RETURN(Socket socket, Socket::Connect(*site.address));
    const std::string& host = site.address->host;
    prefill.reset(new Prefill(nullptr, std::move(socket), host));
    if (site.tls) {
      Tls& tls = prefill->tls_.emplace(*site.tls);
      if (tls.server_name.empty()) tls.server_name = host;
      KVFERRY_RETURN_IF_ERROR(prefill->channel_.Secure(tls, tls.server_name));
    }
    // Tickets then name the host as it is known here, and in its certificate.
    const std::string address = site.address->ToString();
    order.Set("advertise", address.substr(0, address.rfind(':')));
  } else {
    KVFERRY_ASSIGN_OR_RETURN(auto ends, Socket::Pair());
    std::vector<std::string> options;
    if (sidecar != nullptr) options = {"--sidecar", sidecar->socket()};
    KVFERRY_ASSIGN_OR_RETURN(auto child, Child::Start(options, ends.second));
    prefill.reset(
        new Prefill(std::move(child), std::move(ends.first), "127.0.0.1"));
  }
  prefill->channel_.socket().SetTimeout(kStartSeconds);
  const absl::Status started = prefill->Call("start", order).status();
  if (site.address && absl::IsUnavailable(started)) {
    return Unavailable(started.message(), "; check that both sides use TLS or ",
                       "neither does, and that the listener trusts this side");
  }
  KVFERRY_RETURN_IF_ERROR(started);
  prefill->channel_.socket().SetTimeout(kAnswerSeconds);
  return prefill;
}

absl::StatusOr<Loaded> Prefill::Load(const std::string& pool,
                                     const CacheOptions& options) {
  Message order;
  order.Set("pool", pool)
      .Set("memory", Name(options.memory))
      .Set("gpu", options.gpu)
      .Set("tokens", options.tokens)
      .Set("first_request", options.first_request)
      .Set("requests", options.requests);
  if (!loaded_.contains(order.fields)) {
    KVFERRY_ASSIGN_OR_RETURN(const Message reply, Call("load", order));
    loaded_[order.fields] = {static_cast<int>(reply.Number("cache")),
                             reply.Number("seconds")};
  }
  return loaded_[order.fields];
}

absl::StatusOr<Offered> Prefill::Offer(int cache, int64_t request,
                                       Readiness readiness) {
  Message order;
  order.Set("cache", cache)
      .Set("request", request)
      .Set("readiness", static_cast<int>(readiness));
  KVFERRY_ASSIGN_OR_RETURN(const Message reply, Call("offer", order));
  return Offered{absl::StrSplit(reply.Text("tickets"), '\n'),
                 reply.Number("seconds")};
}

absl::Status Prefill::MarkReady(int64_t count) {
  return Call("ready", Message().Set("count", count)).status();
}

absl::StatusOr<CpuTimes> Prefill::Cpu() {
  KVFERRY_ASSIGN_OR_RETURN(const Message reply, Call("cpu"));
  return CpuTimes{reply.Number("seconds"), reply.Number("loop")};
}

absl::StatusOr<Facts> Prefill::Describe() {
  KVFERRY_ASSIGN_OR_RETURN(const Message reply, Call("describe"));
  Facts facts;
  for (const auto& [name, text] : reply.fields) {
    facts.emplace_back("prefill_" + Printable(name), Printable(text));
  }
  constexpr int kPings = 11;
  double least = INFINITY;
  for (int i = 0; i < kPings; ++i) {
    const double start = Now();
    KVFERRY_RETURN_IF_ERROR(Call("ping").status());
    least = std::min(least, Now() - start);
  }
  facts.emplace_back("round_trip", FormatSeconds(least));
  return facts;
}

absl::StatusOr<Stats> Prefill::GetStats() {
  KVFERRY_ASSIGN_OR_RETURN(const Message reply, Call("stats"));
  Stats stats;
  for (const auto& field : reply.fields) {
    stats[field.first] = reply.Number(field.first);
  }
  return stats;
}

absl::Status Prefill::OpenStreams(int64_t bytes, const Path& path) {
  KVFERRY_ASSIGN_OR_RETURN(
      const Message reply,
      Call("listen",
           Message().Set("bytes", bytes).Set("memory", Name(path.filler()))));
  const std::optional<Tls> tls = streams_encrypted(path) ? tls_ : std::nullopt;
  KVFERRY_RETURN_IF_ERROR(
      Ask("accept", Message().Set("encrypted", tls.has_value())));
  KVFERRY_RETURN_IF_ERROR(
      streams_.Connect({host_, static_cast<int>(reply.Number("port"))}, tls,
                       tls ? tls->server_name : ""));
  return Answer().status();
}

absl::Status Prefill::Stream(int64_t at, std::span<std::byte> into, int count) {
  KVFERRY_RETURN_IF_ERROR(Ask(
      "send",
      Message().Set("at", at).Set("bytes", into.size()).Set("count", count)));
  KVFERRY_RETURN_IF_ERROR(
      Annotate("the plain sockets", streams_.Receive(into, count)));
  return Answer().status();
}

absl::Status Prefill::Ask(const std::string& verb, Message order) {
  return Annotate("lost the prefill process",
                  channel_.Send(order.Set("verb", verb)));
}

absl::StatusOr<Message> Prefill::Answer() {
  auto reply = channel_.Receive();
  KVFERRY_RETURN_IF_ERROR(Annotate("lost the prefill process", reply.status()));
  if (reply->fields.contains("error")) {
    return Refused("the prefill process says: ", reply->Text("error"));
  }
  return reply;
}

absl::StatusOr<Message> Prefill::Call(const std::string& verb, Message order) {
  KVFERRY_RETURN_IF_ERROR(Ask(verb, std::move(order)));
  return Answer();
}

}  // namespace kvferry::trial
