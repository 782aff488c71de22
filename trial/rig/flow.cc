#include "trial/rig/flow.h"

#include <algorithm>

#include "agent/base/status.h"
#include "agent/plan/geometry.h"
#include "trial/rig/buffer.h"

namespace kvferry::trial {
namespace {

constexpr int64_t kMaxRequestsInTurn = 4096;
constexpr double kRegistrationSeconds = 30;
constexpr int64_t kMayStream = 1 << 20;  // A pull this small needs no slots.

}  // namespace

absl::StatusOr<Prepared> Prepare(const Workload& workload) {
  Prepared prepared;
  auto& [source, destination, tokens, route, request_bytes] = prepared;
  KVFERRY_ASSIGN_OR_RETURN(source, ParseSpec(workload.source));
  KVFERRY_ASSIGN_OR_RETURN(destination,
                           ParseSpec(workload.destination, &source));
  tokens = workload.tokens > 0
               ? workload.tokens
               : std::clamp<int64_t>(workload.bytes / source.TokenBytes(), 1,
                                     plan::kMaxTokens);
  KVFERRY_ASSIGN_OR_RETURN(
      route, PlanPull(source, destination, tokens, workload.lossy));
  request_bytes = route.wire_bytes + source.state_bytes;
  // Every layer moves every token here, also where the model has a window.
  if (std::exchange(destination.window, 0) > 0) {
    KVFERRY_ASSIGN_OR_RETURN(
        route, PlanPull(source, destination, tokens, workload.lossy));
  }
  return prepared;
}

bool Flight::Done() const {
  return std::ranges::all_of(transfers, &Transfer::Done);
}

absl::StatusOr<Round> Flight::Wait() {
  for (const Transfer& transfer : transfers) {
    KVFERRY_ASSIGN_OR_RETURN(round.report, transfer.Wait());
    round.bytes += round.report.bytes;
    round.latencies.push_back(round.report.seconds);
  }
  round.seconds = Now() - start;
  return round;
}

Flow::Flow(const Link& link, Workload workload, Prepared prepared)
    : link_(link),
      workload_(std::move(workload)),
      prepared_(std::move(prepared)),
      turns_(link.peers()) {
  const PoolSpec& source = prepared_.source;
  const int64_t turn_bytes = source.PagesFor(prepared_.tokens) *
                             source.PageSize(prepared_.tokens) * source.cp *
                             source.TokenBytes() * link.peers();
  const int64_t turns = (workload_.working_set + turn_bytes / 2) / turn_bytes;
  requests_per_peer_ = std::max<int64_t>(workload_.concurrency,
                                         std::min(turns, kMaxRequestsInTurn));
}

absl::StatusOr<std::unique_ptr<Flow>> Flow::Open(const Link& link,
                                                 const Workload& workload) {
  KVFERRY_ASSIGN_OR_RETURN(const Prepared prepared, Prepare(workload));
  std::unique_ptr<Flow> flow(new Flow(link, workload, prepared));
  CacheOptions options{.memory = link.path().memory,
                       .gpu = link.path().prefill_gpu,
                       .tokens = prepared.tokens,
                       .requests = flow->requests_per_peer_};
  for (int peer = 0; peer < link.peers(); ++peer) {
    options.first_request = peer * options.requests;
    KVFERRY_ASSIGN_OR_RETURN(flow->loaded_.emplace_back(),
                             link.prefill(peer).Load(workload.source, options));
  }
  if (workload.destination.empty()) return flow;
  options = {.memory = link.path().destination(),
             .gpu = link.path().decode_gpu,
             .tokens = prepared.tokens,
             .requests = options.requests * link.peers()};
  KVFERRY_ASSIGN_OR_RETURN(flow->destination_,
                           Cache::Create(link.agent(), prepared.destination,
                                         prepared.source, options));
  flow->destination_->Poison();
  flow->pulled_.resize(options.requests);
  return flow;
}

absl::StatusOr<Offered> Flow::Offer(int peer, int64_t& request,
                                    Readiness readiness) {
  request = peer * requests_per_peer_ + turns_[peer]++ % requests_per_peer_;
  return link_.prefill(peer).Offer(loaded_[peer].cache, request, readiness);
}

absl::Status Flow::Pull(int64_t request, const Offered& offered, Flight& flight,
                        absl::Duration timeout) {
  const PullOptions options = {.pages = destination_->Find(request).pages,
                               .timeout = timeout,
                               .lossy = workload_.lossy,
                               .verify = workload_.verify};
  Round& round = flight.round;
  for (const Pool& pool : destination_->pools()) {
    const double start = Now();
    KVFERRY_ASSIGN_OR_RETURN(Transfer transfer,
                             pool.Pull(offered.tickets, options));
    round.pull_seconds = std::max(round.pull_seconds, Now() - start);
    if (flight.transfers.empty()) flight.start = start;
    flight.transfers.push_back(std::move(transfer));
  }
  round.offer_seconds = std::max(round.offer_seconds, offered.seconds);
  round.tokens += prepared_.tokens;
  pulled_[request] = true;
  return absl::OkStatus();
}

absl::StatusOr<Flight> Flow::Start(Readiness readiness,
                                   std::optional<int> only_peer) {
  std::vector<std::pair<int64_t, Offered>> offers;
  for (int peer = 0; peer < link_.peers(); ++peer) {
    if (peer != only_peer.value_or(peer)) continue;
    for (int i = 0; i < workload_.concurrency; ++i) {
      auto& [request, offered] = offers.emplace_back();
      KVFERRY_ASSIGN_OR_RETURN(offered, Offer(peer, request, readiness));
    }
  }
  Flight flight;
  for (const auto& [request, offered] : offers) {
    KVFERRY_RETURN_IF_ERROR(Pull(request, offered, flight));
  }
  return flight;
}

std::pair<int64_t, int64_t> Flow::UnpackedBytes() const {
  if (link_.path().transport != "rdma") return {};
  Stats stats = link_.agent().GetStats();
  return {
      stats["byte_copy_bytes"] + stats["relayout_bytes"] + stats["cast_bytes"],
      stats["staged_bytes"]};
}

absl::StatusOr<Round> Flow::Run() {
  const auto earlier = UnpackedBytes();
  KVFERRY_ASSIGN_OR_RETURN(const CpuTimes before, link_.Cpu());
  KVFERRY_ASSIGN_OR_RETURN(Flight flight, Start());
  KVFERRY_ASSIGN_OR_RETURN(Round round, flight.Wait());
  KVFERRY_ASSIGN_OR_RETURN(const CpuTimes after, link_.Cpu());
  round.cpu_seconds = after.all - before.all;
  round.loop_seconds = std::max(after.prefill_loops - before.prefill_loops,
                                after.decode_loop - before.decode_loop);
  const auto now = UnpackedBytes();
  round.way = now == earlier                 ? "gets"
              : now.second == earlier.second ? "stream"
                                             : "staged";
  return round;
}

absl::StatusOr<double> Flow::Borrow(bool check) {
  const PoolSpec& source = prepared_.source;
  int64_t request = 0;
  KVFERRY_ASSIGN_OR_RETURN(const Offered offered, Offer(0, request));
  const double start = Now();
  KVFERRY_ASSIGN_OR_RETURN(
      const Borrowed loan,
      link_.agent().Borrow(offered.tickets[0], {.model = source.model}));
  const double seconds = Now() - start;
  if (check) {
    KVFERRY_RETURN_IF_ERROR(
        Pattern(source, source)
            .Check(loan.parts(), {request, prepared_.tokens, loan.pages()}));
  }
  KVFERRY_RETURN_IF_ERROR(loan.Close());
  return seconds;
}

// Pulls stream until the NICs have registered both sides, which may be never.
absl::Status Flow::AwaitNics() {
  if (link_.path().transport != "rdma") return absl::OkStatus();
  const std::string& best =
      std::ranges::find(prepared_.route.ways, "rdma", &WayOver::transport)->way;
  for (const double end = Now() + kRegistrationSeconds; Now() < end;) {
    KVFERRY_ASSIGN_OR_RETURN(const Round round, Run());
    if (round.way == best ||
        (best == "staged" && prepared_.route.wire_bytes <= kMayStream))
      break;
  }
  return absl::OkStatus();
}

absl::Status Flow::WarmUp() {
  KVFERRY_RETURN_IF_ERROR(AwaitNics());
  for (int64_t i = 0; i < requests_per_peer_; i += workload_.concurrency) {
    KVFERRY_RETURN_IF_ERROR(Run().status());
  }
  KVFERRY_RETURN_IF_ERROR(Check());
  destination_->Poison();
  pulled_.assign(pulled_.size(), false);
  return absl::OkStatus();
}

}  // namespace kvferry::trial
