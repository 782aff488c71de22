#include "trial/rig/worker.h"

#include <algorithm>
#include <cerrno>
#include <memory>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "agent/plan/geometry.h"
#include "trial/rig/buffer.h"
#include "trial/rig/cache.h"
#include "trial/rig/channel.h"
#include "trial/rig/child.h"
#include "trial/rig/machine.h"
#include "trial/rig/prefill.h"
#include "trial/rig/streams.h"

namespace kvferry::trial {
namespace {

constexpr int kGreetingSeconds = 10;
constexpr absl::Duration kLease = absl::Minutes(10);

absl::StatusOr<int64_t> Field(const Message& order, const std::string& key,
                              int64_t least, int64_t most) {
  return ParseNumber(key, order.Text(key), least, most);
}

class Worker {
 public:
  Worker(Site site, AddressRange range)
      : site_(std::move(site)), range_(std::move(range)) {}

  absl::Status Obey(const Message& order, Message& reply) {
    const std::string verb = order.Text("verb");
    if (!agent_) return Start(order);
    if (verb == "load") return Load(order, reply);
    if (verb == "offer") return MakeOffers(order, reply);
    if (verb == "ready") return MarkReady(order);
    if (verb == "listen") return Listen(order, reply);
    if (verb == "accept") {
      return streams_.Accept(
          std::exchange(listener_, Socket()),
          order.Number("encrypted") != 0 ? site_.tls : std::nullopt);
    }
    if (verb == "send") return Send(order);
    if (verb == "ping") return absl::OkStatus();
    if (verb == "describe") {
      for (const auto& [name, text] : DescribeMachine()) reply.Set(name, text);
    } else if (verb == "cpu") {
      reply.Set("loop", LoopCpuSeconds());
      reply.Set("seconds", CpuSeconds());
    } else if (verb == "stats") {
      for (const auto& [name, value] : agent_->GetStats()) {
        reply.Set(name, value);
      }
      reply.Set("peak_extra_bytes", PeakBytesBeyondBuffers());
    } else {
      return Invalid("unknown order ", Quoted(verb));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Start(const Message& order) {
    if (order.Text("version") != Version()) {
      return Refused("this side runs kvferry ", Version(), " and the other ",
                     Quoted(order.Text("version")), "; use the same on both");
    }
    KVFERRY_RETURN_IF_ERROR(
        UseNics(absl::StrSplit(order.Text("nics"), ',', absl::SkipEmpty())));
    Path path{.transport = order.Text("transport")};
    KVFERRY_ASSIGN_OR_RETURN(path.copy_threads,
                             Field(order, "copy_threads", 0, 1024));
    AgentOptions options = OptionsFor(site_, path);
    options.listen = range_.ToString();
    options.data_ports = site_.data_ports;
    options.advertise = order.Text("advertise");
    if (!site_.sidecar.empty()) options = {.sidecar = site_.sidecar};
    KVFERRY_ASSIGN_OR_RETURN(agent_, Agent::Create(options));
    return absl::OkStatus();
  }

  absl::Status Load(const Message& order, Message& reply) {
    KVFERRY_ASSIGN_OR_RETURN(const PoolSpec spec,
                             ParseSpec(order.Text("pool")));
    CacheOptions options;
    KVFERRY_ASSIGN_OR_RETURN(options.memory,
                             FindMemoryKind(order.Text("memory")));
    KVFERRY_ASSIGN_OR_RETURN(options.gpu, Field(order, "gpu", 0, 1024));
    KVFERRY_ASSIGN_OR_RETURN(options.tokens,
                             Field(order, "tokens", 1, plan::kMaxTokens));
    KVFERRY_ASSIGN_OR_RETURN(options.first_request,
                             Field(order, "first_request", 0, 1 << 30));
    KVFERRY_ASSIGN_OR_RETURN(options.requests,
                             Field(order, "requests", 1, 1 << 20));
    options.seed = options.first_request + 1;
    KVFERRY_ASSIGN_OR_RETURN(auto cache,
                             Cache::Create(*agent_, spec, spec, options));
    cache->Fill();
    reply.Set("cache", caches_.size())
        .Set("seconds", cache->register_seconds());
    caches_.push_back(std::move(cache));
    return absl::OkStatus();
  }

  absl::Status MakeOffers(const Message& order, Message& reply) {
    KVFERRY_ASSIGN_OR_RETURN(const int64_t index,
                             Field(order, "cache", 0, caches_.size() - 1));
    KVFERRY_ASSIGN_OR_RETURN(const int64_t id,
                             Field(order, "request", 0, INT32_MAX));
    const Cache& cache = *caches_[index];
    if (!cache.Holds(id)) return Invalid("there is no request ", id);
    const Request request = cache.Find(id);
    OfferOptions options{
        .pages = request.pages, .tokens = request.tokens, .lease = kLease};
    readiness_ = static_cast<Readiness>(order.Number("readiness"));
    pages_ = request.pages;
    if (readiness_ == Readiness::kByLayer) options.ready_layers = 0;
    if (readiness_ == Readiness::kByToken) options.ready_tokens = 0;
    agent_->Finished();
    latest_.clear();
    std::vector<std::string> tickets;
    double slowest = 0;
    for (const Pool& pool : cache.pools()) {
      const double start = Now();
      KVFERRY_ASSIGN_OR_RETURN(const Offer offer, pool.Offer(options));
      slowest = std::max(slowest, Now() - start);
      latest_.push_back(offer);
      tickets.push_back(offer.ticket());
    }
    reply.Set("tickets", absl::StrJoin(tickets, "\n")).Set("seconds", slowest);
    return absl::OkStatus();
  }

  absl::Status MarkReady(const Message& order) {
    KVFERRY_ASSIGN_OR_RETURN(const int count,
                             Field(order, "count", 0, INT32_MAX));
    for (const Offer& offer : latest_) {
      KVFERRY_RETURN_IF_ERROR(readiness_ == Readiness::kByToken
                                  ? offer.Extend(pages_, count)
                                  : offer.MarkReady(count));
    }
    return absl::OkStatus();
  }

  // The ceiling's sockets carry only filler.
  absl::Status Listen(const Message& order, Message& reply) {
    KVFERRY_ASSIGN_OR_RETURN(const int64_t bytes,
                             Field(order, "bytes", 1, int64_t{1} << 48));
    KVFERRY_ASSIGN_OR_RETURN(const MemoryKind kind,
                             FindMemoryKind(order.Text("memory")));
    KVFERRY_ASSIGN_OR_RETURN(filler_, AllocateFiller(kind, bytes));
    KVFERRY_ASSIGN_OR_RETURN(listener_, Socket::ListenOnFirstFree(range_));
    listener_.SetTimeout(kGreetingSeconds);
    reply.Set("port", listener_.Local().port);
    return absl::OkStatus();
  }

  absl::Status Send(const Message& order) {
    const int64_t size = filler_.bytes.size();
    KVFERRY_ASSIGN_OR_RETURN(const int64_t at, Field(order, "at", 0, size));
    KVFERRY_ASSIGN_OR_RETURN(const int64_t bytes,
                             Field(order, "bytes", 0, size - at));
    KVFERRY_ASSIGN_OR_RETURN(const int count,
                             Field(order, "count", 1, Streams::kCount));
    return streams_.Send(filler_.bytes.subspan(at, bytes), count);
  }

  Site site_;
  AddressRange range_;  // Where it may listen.
  std::optional<Agent> agent_;
  std::vector<std::unique_ptr<Cache>> caches_;
  std::vector<Offer> latest_;
  Readiness readiness_ = Readiness::kAtOnce;  // These two are theirs.
  std::span<const int64_t> pages_;
  Memory filler_;
  Socket listener_;
  Streams streams_;
};

}  // namespace

absl::Status RunWorker(const Site& site) {
  Channel channel(Child::Attach());
  channel.socket().SetTimeout(kGreetingSeconds);
  if (site.tls) KVFERRY_RETURN_IF_ERROR(channel.Secure(*site.tls, ""));
  AddressRange range{channel.socket().Local().host};
  if (!site.data_ports.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(range.ports, PortRange::Parse(site.data_ports));
  }
  Worker worker(site, range);
  auto order = channel.Receive();
  KVFERRY_RETURN_IF_ERROR(Annotate("no first order came", order.status()));
  channel.socket().SetTimeout(0);
  for (; order.ok(); order = channel.Receive()) {
    Message reply;
    if (const absl::Status done = worker.Obey(*order, reply); !done.ok()) {
      reply.Set("error", std::string(done.message()));
    }
    if (!channel.Send(reply).ok()) break;
  }
  return absl::OkStatus();
}

absl::Status ServeWorkers(
    const Site& site, const std::vector<std::string>& options,
    const std::function<void(const Address&)>& listening) {
  KVFERRY_RETURN_IF_ERROR(site.CheckSecurity());
  KVFERRY_ASSIGN_OR_RETURN(const Socket listener,
                           Socket::Listen(*site.address));
  listening(listener.Local());
  listener.SetTimeout(1);  // To reap the children that have ended.
  std::vector<std::unique_ptr<Child>> children;
  while (true) {
    const auto connection = listener.Accept();
    if (!connection.ok() && errno != EAGAIN && errno != ECONNABORTED) {
      return Annotate("cannot accept", connection.status());
    }
    std::erase_if(children, [](const auto& child) { return child->Ended(); });
    if (!connection.ok() || children.size() == Child::kMax) continue;
    KVFERRY_ASSIGN_OR_RETURN(children.emplace_back(),
                             Child::Start(options, *connection));
  }
}

}  // namespace kvferry::trial
