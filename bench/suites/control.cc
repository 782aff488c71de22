// What set-up, idleness and a hung peer cost.
#include <algorithm>
#include <thread>

#include "agent/base/status.h"
#include "bench/suites/suite.h"
#include "trial/rig/buffer.h"
#include "trial/rig/measure.h"

namespace kvferry::bench {
namespace {

constexpr char kSmallPool[] = "sglang:layers=2:heads=4:dim=8:page=16";

// Each row has one figure and its limit.
void Add(Rows& rows, const char* name, double value, Unit unit, double limit) {
  Another(rows, name).Add("value", "measured", value, unit).AtMost(limit, unit);
}

absl::StatusOr<double> TimePull(Flow& flow, int peer) {
  KVFERRY_ASSIGN_OR_RETURN(Flight flight, flow.Start(Readiness::kAtOnce, peer));
  KVFERRY_ASSIGN_OR_RETURN(const Round round, flight.Wait());
  return round.seconds;
}

absl::StatusOr<double> MedianPull(Flow& flow, int peer, int64_t rounds) {
  std::vector<double> seconds(rounds);
  for (double& took : seconds) {
    KVFERRY_ASSIGN_OR_RETURN(took, TimePull(flow, peer));
  }
  return Median(seconds);
}

absl::StatusOr<Stage> SmallStage(const Settings& settings, const Path& path,
                                 int peers) {
  // A request takes 16 KiB, so that each peer has dozens.
  auto stage =
      Stage::Create(settings.site, path,
                    {Relocation(kSmallPool, 16 << 10, peers << 20)}, peers);
  if (stage.ok()) KVFERRY_RETURN_IF_ERROR(stage->flows[0]->WarmUp());
  return stage;
}

absl::Status LargePool(const Settings& settings, const Path& path, Rows& rows) {
  double negotiated[2] = {};
  for (const bool large : {false, true}) {
    const std::string pool = "sglang:layers=80:heads=1:dim=8";
    KVFERRY_ASSIGN_OR_RETURN(
        const Stage stage,
        Stage::Create(settings.site, path,
                      {{.source = Cat(pool, ":pages=", large ? 100000 : 100),
                        .destination = pool,
                        .tokens = 1}}));
    Flow& flow = *stage.flows[0];
    KVFERRY_ASSIGN_OR_RETURN(const double first, TimePull(flow, 0));
    KVFERRY_RETURN_IF_ERROR(flow.Check());
    negotiated[large] = stage.link->agent().GetStats()["negotiation_bytes"];
    if (!large) continue;
    Add(rows, "100,000 pages: register", flow.source_register_seconds(),
        kSeconds, 0.1);
    Add(rows, "100,000 pages: first pull", first, kSeconds, 0.1);
  }
  Add(rows, "100,000 pages: negotiation bytes against 100",
      negotiated[1] / negotiated[0], kNumber, 1.05);
  return absl::OkStatus();
}

absl::Status IdlePeers(const Settings& settings, const Path& path, Rows& rows) {
  KVFERRY_ASSIGN_OR_RETURN(const Stage stage, SmallStage(settings, path, 8));
  const double start = Now();
  const double cpu = CpuSeconds();
  std::this_thread::sleep_for(settings.Rounds(30) *
                              std::chrono::milliseconds(100));
  Add(rows, "8 idle peers: percent of a core",
      100 * (CpuSeconds() - cpu) / (Now() - start), kNumber, 1);
  KVFERRY_ASSIGN_OR_RETURN(const double first, TimePull(*stage.flows[0], 0));
  Add(rows, "8 idle peers: the next pull", first, kSeconds, 0.01);
  return stage.flows[0]->Check();
}

absl::Status FrozenPeer(const Settings& settings, const Path& path,
                        Rows& rows) {
  constexpr int kHealthy = 0;
  constexpr int kFrozen = 1;
  constexpr int kPulls = 50;
  constexpr double kTimeout = 2;
  KVFERRY_ASSIGN_OR_RETURN(const Stage stage, SmallStage(settings, path, 2));
  Flow& flow = *stage.flows[0];
  const Agent& agent = stage.link->agent();
  const int64_t rounds = settings.Rounds(200);
  KVFERRY_ASSIGN_OR_RETURN(const double usual,
                           MedianPull(flow, kHealthy, rounds));
  KVFERRY_RETURN_IF_ERROR(flow.Check());
  std::vector<std::pair<int64_t, Offered>> offers(kPulls + 1);
  for (auto& [request, offered] : offers) {
    KVFERRY_ASSIGN_OR_RETURN(offered, flow.Offer(kFrozen, request));
  }

  stage.link->prefill(kFrozen).child()->Freeze();
  const double start = Now();
  KVFERRY_RETURN_IF_ERROR(agent.Release(offers[kPulls].second.tickets));
  agent.Finished();
  const double other_calls = Now() - start;
  Flight stuck;
  for (const auto& [request, offered] : std::span(offers).first(kPulls)) {
    KVFERRY_RETURN_IF_ERROR(
        flow.Pull(request, offered, stuck, absl::Seconds(kTimeout)));
  }
  KVFERRY_ASSIGN_OR_RETURN(const double beside,
                           MedianPull(flow, kHealthy, rounds));
  for (const Transfer& transfer : stuck.transfers) {
    if (transfer.Wait().ok()) {
      return absl::InternalError("a pull from a stopped process succeeded");
    }
  }
  Add(rows, "frozen peer: slowest pull, release or finished",
      std::max(other_calls, stuck.round.pull_seconds), kSeconds, 0.01);
  Add(rows, "frozen peer: its pulls end, against their timeout",
      (Now() - stuck.start) / kTimeout, kNumber, 1.05);
  Add(rows, "frozen peer: a healthy pull, against usual", beside / usual,
      kNumber, 2);
  return absl::OkStatus();
}

}  // namespace

Suite ControlSuite(const Settings& settings) {
  Suite suite{.table = {.suite = "control",
                        .title = "Set-up, idleness and a hung peer",
                        .method = "The large pool has 80 layers. The frozen "
                                  "peer is stopped by a signal, and has 50 "
                                  "pulls waiting on it."},
              .one_host = true};
  suite.Add(settings.paths, "100,000 pages", [&](const Path& path, Rows& rows) {
    return LargePool(settings, path, rows);
  });
  suite.Add(settings.paths, "8 idle peers", [&](const Path& path, Rows& rows) {
    return IdlePeers(settings, path, rows);
  });
  suite.Add(settings.paths, "frozen peer", [&](const Path& path, Rows& rows) {
    return FrozenPeer(settings, path, rows);
  });
  return suite;
}

}  // namespace kvferry::bench
