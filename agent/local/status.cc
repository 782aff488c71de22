#include "agent/local/status.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "agent/local/local_agent.h"
#include "agent/transport/ucx/build.h"
#include "agent/transport/ucx/nics.h"
#include "kvferry/v1/monitor.pb.h"

namespace kvferry::local {
namespace {

using v1::AgentStatus;

constexpr int kMaxListed = 128;
constexpr size_t kMaxSourcesListed = 4;

// Users' and peers' text, as a string field can hold it.
std::string Brief(std::string_view text, size_t bytes = 256) {
  return Cat(Printable(text.substr(0, bytes)),
             text.size() > bytes ? "..." : "");
}

// Null once the list is full.
template <typename Entry>
Entry* Append(google::protobuf::RepeatedPtrField<Entry>* list) {
  return list->size() < kMaxListed ? list->Add() : nullptr;
}

void DescribePool(const core::Pool& pool, const plan::HeldPages* held,
                  AgentStatus::Pool& out) {
  const plan::Geometry& geometry = *pool.geometry;
  out.set_id(pool.id());
  out.set_model(Brief(geometry.model));
  out.set_memory(pool.location.kind == Location::Kind::kHost
                     ? "host"
                     : Cat("cuda:", pool.location.ordinal));
  out.set_mappable(pool.memory.regions_size() > 0);
  for (const std::string& part : geometry.parts) out.add_parts(Brief(part, 32));
  out.set_page_size(geometry.page_size);
  out.set_pages(geometry.pages);
  out.set_rank(pool.rank);
  out.set_ranks(pool.ranks);
  if (held != nullptr) {
    out.set_pages_held(held->pages());
    out.set_offers(held->offers());
  }
  if (geometry.planes.empty()) return;
  std::set<std::string_view> types;
  for (const plan::Plane& plane : geometry.planes) {
    types.insert(plane.element.name);
  }
  for (const std::string_view type : types) out.add_types(std::string(type));
  out.set_layers(geometry.layers.size());
  out.set_first_layer(geometry.layers.front());
  out.set_last_layer(geometry.layers.back());
  out.set_heads(geometry.planes[0].heads());
  out.set_first_head(geometry.planes[0].first_head);
  out.set_total_heads(geometry.planes[0].total_heads);
}

void ListPlan(const AgentStatus::Peer& peer, uint32_t source,
              uint32_t destination, const absl::StatusOr<plan::PlanPtr>& plan,
              bool mapped, AgentStatus& status) {
  AgentStatus::Plan* out = Append(status.mutable_plans());
  if (out == nullptr) return;
  out->set_role(peer.role());
  out->set_peer(peer.address());
  out->set_source_pool(source);
  out->set_destination_pool(destination);
  if (!plan.ok()) {
    out->set_mode("refusal");
    return out->set_reason(Brief(std::string(plan.status().message()), 512));
  }
  out->set_mode(std::string(Name((*plan)->mode)));
  out->set_reason(Brief((*plan)->reason, 512));
  out->set_mapped(mapped);
  out->set_lossy(!(*plan)->loss.ok());
  out->set_token_bytes((*plan)->token_bytes);
}

void ListPeer(const AgentStatus::Peer& peer, int64_t plans,
              AgentStatus& status) {
  AgentStatus::Counts& counts = *status.mutable_counts();
  counts.set_peers(counts.peers() + 1);
  counts.set_plans(counts.plans() + plans);
  if (auto* out = Append(status.mutable_peers())) *out = peer;
}

void ListSource(const std::string& address, session::PullerSession& session,
                AgentStatus& status) {
  AgentStatus::Peer peer;
  peer.set_role("source");
  peer.set_address(address);
  peer.set_state(session.silent()    ? "silent"
                 : session.retired() ? "closing"
                 : session.ready()   ? "ready"
                                     : "connecting");
  if (!session.ready()) return ListPeer(peer, 0, status);
  const transport::Route& route = session.route();
  if (route.unusable.ok())
    peer.set_transport(
        std::string(Name(route.link.value_or(Transport::kCudaIpc))));
  peer.set_fallback(Brief(route.Failures(), 512));
  int64_t plans = 0;
  session.pools().ForEachPlan(
      [&](uint32_t source, uint32_t destination, const auto& agreed) {
        ++plans;
        if (!agreed.ok())
          return ListPlan(peer, source, destination, agreed.status(), false,
                          status);
        ListPlan(peer, source, destination, agreed->plan,
                 session.pools().mappings().Has(source), status);
      });
  ListPeer(peer, plans, status);
}

void ListPullers(const session::OfferDriver& offers, AgentStatus& status) {
  for (const auto& [ip, kind, plans] : offers.Pullers()) {
    AgentStatus::Peer peer;
    peer.set_role("puller");
    if (ip) peer.set_address(ip->ToString());
    peer.set_state(plans != nullptr ? "ready" : "connecting");
    if (plans != nullptr) {
      peer.set_transport(std::string(Name(kind.value_or(Transport::kGrpc))));
      for (const auto& [pools, plan] : *plans) {
        if (status.plans_size() == kMaxListed) break;
        ListPlan(peer, pools.first, pools.second, plan, false, status);
      }
    }
    ListPeer(peer, plans != nullptr ? plans->size() : 0, status);
  }
}

void ListOffers(const core::OfferBook& offers, Time now, AgentStatus& status) {
  offers.ForEach([&](const core::OfferSpec& offer, const auto& standing) {
    AgentStatus::Offer* out = Append(status.mutable_offers());
    if (out == nullptr) return false;
    out->set_id(offer.serial);
    out->set_pool(offer.pool->id());
    out->set_tokens(offer.tokens - offer.first_token);
    out->set_ready_layers(offer.ready_layers);
    out->set_layers(offer.pool->geometry->layers.size());
    out->set_released_ranks(standing.released);
    out->set_ranks(standing.ranks);
    out->set_age_seconds(Seconds(now - offer.made));
    out->set_seconds_left(Seconds(standing.deadline - now));
    return true;
  });
}

void ListPulls(const session::PullDriver& pulls, Time now,
               AgentStatus& status) {
  pulls.ForEach([&](const core::Pull& pull) {
    AgentStatus::Pull* out = Append(status.mutable_pulls());
    if (out == nullptr) return false;
    const core::PullSpec& spec = pull.spec();
    const core::Pull::Standing standing = pull.standing();
    out->set_id(spec.id);
    out->set_pool(spec.pool->id());
    out->set_state(std::string(standing.state));
    for (size_t i = 0; i < spec.tickets.size() && i < kMaxSourcesListed; ++i) {
      out->add_sources(spec.tickets[i].origin.address.ToString());
    }
    out->set_tickets(spec.tickets.size());
    out->set_bytes(standing.bytes);
    out->set_bytes_done(standing.bytes_done);
    out->set_waits_for(std::string(Name(standing.stage)));
    out->set_waited_seconds(Seconds(standing.waited));
    out->set_age_seconds(Seconds(now - spec.started));
    out->set_seconds_left(Seconds(spec.deadline - now));
    return true;
  });
}

void CopyFigures(const Stats& stats, AgentStatus& status) {
  status.mutable_counts()->set_offers(stats.at("offers"));
  status.mutable_counts()->set_pulls(stats.at("pulls"));
  AgentStatus::Totals& totals = *status.mutable_totals();
  totals.set_pulls_succeeded(stats.at("pulls_succeeded"));
  totals.set_pulls_failed(stats.at("pulls_failed"));
  totals.set_offers_released(stats.at("offers_released"));
  totals.set_offers_expired(stats.at("offers_expired"));
  totals.set_offers_revoked(stats.at("offers_revoked"));
}

// Every user of the host can reach loopback.
bool IsTrusted(LocalAgent& local, const Address& caller) {
  if (local.settings().tls || local.settings().insecure) return true;
  const auto user = OwnerOfConnection(caller, local.network().control().port());
  return user == geteuid() || user == 0;
}

// All zero where the path is missing.
struct stat StatOf(const char* path) {
  struct stat status = {};
  stat(path, &status);
  return status;
}

}  // namespace

absl::StatusOr<std::string> AnswerGetStatus(LocalAgent& local, LoopState& state,
                                            const Address& caller,
                                            const std::string& /*request*/) {
  if (!IsTrusted(local, caller)) {
    return absl::PermissionDeniedError(
        Cat("an agent with neither `tls` nor `insecure` shows its work only to "
            "its own user; ask as user ",
            geteuid(), ", or as root"));
  }
  const Time now = local.Now();
  AgentStatus status;
  status.set_version(std::string(Version()));
  status.set_address(local.address().ToString());
  status.set_http_address(local.http_address());
  status.set_ready(local.admission().ready());
  status.set_uptime_seconds(Seconds(now - local.started()));
  for (const Transport kind : local.settings().transports) {
    status.add_transports(std::string(Name(kind)));
  }
  CopyFigures(local.counters().Snapshot(), status);
  const core::Source& source = state.offers.state();
  status.mutable_counts()->set_pools(source.pools().size());
  for (const auto& [id, pool] : source.pools()) {
    AgentStatus::Pool* out = Append(status.mutable_pools());
    if (out == nullptr) break;
    DescribePool(*pool, source.offers().held(id), *out);
  }
  state.peers.ForEach(
      [&](const std::string& address, const session::Peer& peer) {
        for (const auto& session : peer.sessions())
          ListSource(address, *session, status);
      });
  const std::vector<ucred> engines = local.engines().List();
  status.mutable_counts()->set_engines(std::ssize(engines));
  for (const ucred& process : engines) {
    AgentStatus::Engine* out = Append(status.mutable_engines());
    if (out == nullptr) break;
    out->set_process(process.pid);
    out->set_user(process.uid);
  }
  ListPullers(state.offers, status);
  ListOffers(source.offers(), now, status);
  ListPulls(state.pulls, now, status);
  return status.SerializeAsString();
}

absl::StatusOr<std::string> AnswerLookup(LocalAgent& local,
                                         LoopState& /*state*/,
                                         const Address& caller,
                                         const std::string& request) {
  if (!IsTrusted(local, caller)) {
    return absl::PermissionDeniedError(
        "an agent with neither tls nor insecure gives its issuers only to its "
        "own user");
  }
  v1::LookupRequest lookup;
  if (!lookup.ParseFromString(request))
    return Invalid("the request is no LookupRequest");
  v1::LookupReply reply;
  KVFERRY_ASSIGN_OR_RETURN(*reply.mutable_issuer(),
                           local.labels().Find(lookup.label()));
  return reply.SerializeAsString();
}

absl::StatusOr<std::string> AnswerGetHost(LocalAgent& local,
                                          LoopState& /*state*/,
                                          const Address& caller,
                                          const std::string& /*request*/) {
  v1::Host host = DescribeHost();
  host.set_address(local.address().ToString());
  // With it, a caller can attach a link, and give UCX an address that crashes
  // it.
  if (IsTrusted(local, caller)) host.set_incarnation(local.incarnation());
  if (const auto& ports = local.settings().data_ports) {
    host.set_data_ports(ports->ToString());
  }
  for (const Transport kind : local.settings().transports) {
    host.add_transports(std::string(Name(kind)));
  }
  return host.SerializeAsString();
}

v1::Host DescribeHost() {
  const Host here = Host::This();
  v1::Host host;
  host.set_version(std::string(Version()));
  host.set_boot_id(here.boot_id);
  host.set_network_namespace(here.network_namespace);
  host.set_pid_namespace(StatOf("/proc/thread-self/ns/pid").st_ino);
  host.set_ipc_namespace(StatOf("/proc/thread-self/ns/ipc").st_ino);
  host.set_dev_shm(StatOf("/dev/shm").st_dev);
  host.set_uid(geteuid());
  host.set_ucx_version(transport::UcxVersion());
  host.set_rdma_device(transport::HasRdmaDevice());
  return host;
}

}  // namespace kvferry::local
