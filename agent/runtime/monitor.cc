#include "agent/runtime/monitor.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "agent/runtime/engine.h"
#include "agent/runtime/registration.h"
#include "agent/transport/nics.h"
#include "agent/transport/ucx_build.h"
#include "kvferry/v1/monitor.pb.h"

namespace kvferry::runtime {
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

void DescribePool(const Registration& pool, const plan::HeldPages* held,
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

void ListSources(const Peers& peers, AgentStatus& status) {
  peers.ForEach([&](const std::string& address, Upstream& session) {
    AgentStatus::Peer peer;
    peer.set_role("source");
    peer.set_address(address);
    if (const auto kind = session.transport()) {
      peer.set_transport(std::string(Name(*kind)));
    }
    peer.set_state(session.stalled()   ? "silent"
                   : session.retired() ? "closing"
                   : session.ready()   ? "ready"
                                       : "connecting");
    peer.set_fallback(Brief(session.failures(), 512));
    int64_t plans = 0;
    session.catalog().ForEachPlan(
        [&](uint32_t source, uint32_t destination, const auto& terms) {
          ++plans;
          if (terms.ok()) {
            ListPlan(peer, source, destination, terms->plan,
                     session.catalog().mapped(source), status);
          } else {
            ListPlan(peer, source, destination, terms.status(), false, status);
          }
        });
    ListPeer(peer, plans, status);
  });
}

void ListPullers(const Serving& serving, AgentStatus& status) {
  for (const auto& [ip, kind, plans] : serving.Pullers()) {
    AgentStatus::Peer peer;
    peer.set_role("puller");
    if (ip) peer.set_address(ip->ToString());
    peer.set_state(plans != nullptr ? "ready" : "connecting");
    if (plans != nullptr) {
      peer.set_transport(std::string(Name(kind)));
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

void ListPulls(const Pulling& pulling, Time now, AgentStatus& status) {
  pulling.ForEach([&](uint64_t id, const core::Pull& pull) {
    AgentStatus::Pull* out = Append(status.mutable_pulls());
    if (out == nullptr) return false;
    const core::PullSpec& spec = pull.spec();
    const core::Pull::Standing standing = pull.standing();
    out->set_id(id);
    out->set_pool(spec.pool->id());
    out->set_state(std::string(standing.state));
    for (size_t i = 0; i < spec.tickets.size() && i < kMaxSourcesListed; ++i) {
      out->add_sources(spec.tickets[i].origin.address.ToString());
    }
    out->set_tickets(spec.tickets.size());
    out->set_bytes(standing.bytes);
    out->set_bytes_done(standing.bytes_done);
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
bool IsTrusted(const Context& context, const Address& caller) {
  if (context.settings.tls || context.settings.insecure) return true;
  const auto user =
      transport::OwnerOfConnection(caller, context.control->port());
  return user == geteuid() || user == 0;
}

// All zero where the path is missing.
struct stat StatOf(const char* path) {
  struct stat status = {};
  stat(path, &status);
  return status;
}

}  // namespace

absl::StatusOr<std::string> AnswerGetStatus(Engine& engine, Parts& parts,
                                            const Address& caller) {
  const Context& context = engine.context();
  if (!IsTrusted(context, caller)) {
    return absl::PermissionDeniedError(
        Cat("an agent with neither `tls` nor `insecure` shows its work only to "
            "its own user; ask as user ",
            geteuid(), ", or as root"));
  }
  const Time now = context.Now();
  AgentStatus status;
  status.set_version(std::string(Version()));
  status.set_address(engine.address().ToString());
  status.set_http_address(engine.http_address());
  status.set_ready(engine.activity().ready());
  status.set_uptime_seconds(Seconds(now - engine.started()));
  for (const transport::Kind kind : context.settings.transports) {
    status.add_transports(std::string(Name(kind)));
  }
  CopyFigures(context.counters.Snapshot(), status);
  const core::Source& source = parts.serving.source();
  status.mutable_counts()->set_pools(source.pools().size());
  for (const auto& [id, pool] : source.pools()) {
    AgentStatus::Pool* out = Append(status.mutable_pools());
    if (out == nullptr) break;
    DescribePool(Registration::Of(*pool), source.offers().held(id), *out);
  }
  ListSources(parts.peers, status);
  ListPullers(parts.serving, status);
  ListOffers(source.offers(), now, status);
  ListPulls(parts.pulling, now, status);
  return status.SerializeAsString();
}

absl::StatusOr<std::string> AnswerGetHost(Engine& engine, Parts& /*parts*/,
                                          const Address& caller) {
  const Context& context = engine.context();
  v1::Host host = DescribeHost();
  host.set_address(engine.address().ToString());
  // With it, a caller can attach a link, and give UCX an address that crashes
  // it.
  if (IsTrusted(context, caller)) host.set_incarnation(context.incarnation);
  if (const auto& ports = context.settings.data_ports) {
    host.set_data_ports(ports->ToString());
  }
  for (const transport::Kind kind : context.settings.transports) {
    host.add_transports(std::string(Name(kind)));
  }
  return host.SerializeAsString();
}

v1::Host DescribeHost() {
  const transport::Host here = transport::Host::This();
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

}  // namespace kvferry::runtime
