// The suites that measure how long an engine waits.
#include <thread>

#include "agent/base/status.h"
#include "bench/suites/suite.h"
#include "trial/rig/buffer.h"
#include "trial/rig/measure.h"
#include "trial/text.h"

namespace kvferry::bench {
namespace {

absl::Status Submit(const Settings& settings, const Path& path, Rows& rows) {
  const auto with = [](int layers) {
    const std::string pool = Cat(OneRank(16), ":dim=8:layers=", layers);
    return Workload{.source = pool, .destination = pool, .tokens = 2048 * 16};
  };
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage,
      Stage::Create(settings.site, path, {with(80), with(2)}));
  // Not in turns, or each call would follow the other size's transfer.
  std::vector<Series> series;
  for (Flow* flow : stage.All()) {
    KVFERRY_ASSIGN_OR_RETURN(const Measured measured,
                             Interleave({flow}, settings.Rounds(100)));
    series.push_back(measured.series[0]);
  }
  const auto add = [&](const char* name, double Round::* call) {
    const std::vector<double> samples = series[0].Each(call);
    Another(rows, name)
        .Add("two_layers_seconds", "p50, 2 layers",
             Median(series[1].Each(call)), kSeconds)
        .Add("p50_seconds", "p50", Median(samples), kSeconds)
        .Add("p99_seconds", "p99", Percentile(samples, 99), kSeconds)
        .AtMost(100e-6, kSeconds, "p50_seconds");
  };
  add("offer", &Round::offer_seconds);
  add("pull", &Round::pull_seconds);
  return absl::OkStatus();
}

Row& AddLatency(Row& row, const Series& series) {
  const std::vector<double> samples = series.Each(&Round::seconds);
  return row.Add("wire_bytes", "bytes", series.last().bytes, kBytes)
      .Add("rounds", "pulls", samples.size(), kCount)
      .Add("p50_seconds", "p50", Median(samples), kSeconds)
      .Add("p99_seconds", "p99", Percentile(samples, 99), kSeconds);
}

absl::Status Idle(const Settings& settings, int layers, const Path& path,
                  Row& row) {
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage,
      Stage::Create(settings.site, path, {OnePage(settings, layers)}));
  KVFERRY_ASSIGN_OR_RETURN(const Measured measured,
                           Interleave(stage.All(), settings.Rounds(1000)));
  AddLatency(row, measured.series[0]).AtMost(200e-6, kSeconds, "p50_seconds");
  return absl::OkStatus();
}

absl::Status UnderLoad(const Settings& settings, const Path& path, Row& row) {
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage,
      Stage::Create(
          settings.site, path,
          {OnePage(settings, 32), Relocation(OneRank(16), 4 * settings.size)}));
  Flow& small = *stage.flows[0];
  Flow& large = *stage.flows[1];
  for (Flow* flow : stage.All()) KVFERRY_RETURN_IF_ERROR(flow->WarmUp());
  const size_t wanted = settings.Rounds(500);
  Series series;
  while (series.rounds.size() < wanted) {
    // Offered first, so that every small pull starts during the large one.
    int64_t request = 0;
    KVFERRY_ASSIGN_OR_RETURN(Offered offered, small.Offer(0, request));
    KVFERRY_ASSIGN_OR_RETURN(Flight background, large.Start());
    do {
      Flight flight;
      KVFERRY_RETURN_IF_ERROR(small.Pull(request, offered, flight));
      KVFERRY_ASSIGN_OR_RETURN(series.rounds.emplace_back(), flight.Wait());
      KVFERRY_ASSIGN_OR_RETURN(offered, small.Offer(0, request));
    } while (!background.Done());
    KVFERRY_RETURN_IF_ERROR(stage.link->agent().Release(offered.tickets));
    KVFERRY_RETURN_IF_ERROR(background.Wait().status());
  }
  for (Flow* flow : stage.All()) KVFERRY_RETURN_IF_ERROR(flow->Check());
  AddLatency(row, series).AtMost(5e-3, kSeconds);
  return absl::OkStatus();
}

// Makes an offer ready over `seconds`, and gives the wait after the last step.
absl::StatusOr<double> Produce(const Stage& stage, Readiness readiness,
                               double seconds) {
  Flow& flow = *stage.flows[0];
  const bool chunks = readiness == Readiness::kByToken;
  const int64_t all =
      chunks ? flow.prepared().tokens : flow.prepared().source.layers;
  const int steps = chunks ? 8 : all;
  KVFERRY_ASSIGN_OR_RETURN(Flight flight, flow.Start(readiness));
  double last = 0;
  for (int ready = 1; ready <= steps; ++ready) {
    const double due = flight.start + seconds * ready / steps;
    std::this_thread::sleep_for(std::chrono::duration<double>(due - Now()));
    last = Now();
    KVFERRY_RETURN_IF_ERROR(
        stage.link->prefill().MarkReady(all * ready / steps));
  }
  KVFERRY_RETURN_IF_ERROR(flight.Wait().status());
  return Now() - last;
}

absl::Status Overlap(const Settings& settings, Readiness readiness,
                     const Path& path, Row& row) {
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage,
      Stage::Create(settings.site, path,
                    {Relocation(OneRank(16), settings.size)}));
  const int64_t rounds = settings.Rounds(7);
  KVFERRY_ASSIGN_OR_RETURN(const Measured plain,
                           Interleave(stage.All(), rounds));
  const double whole = plain.series[0].Seconds();
  KVFERRY_RETURN_IF_ERROR(stage.flows[0]->WarmUp());
  std::vector<double> waits(rounds);
  for (double& wait : waits) {
    KVFERRY_ASSIGN_OR_RETURN(wait, Produce(stage, readiness, 2 * whole));
  }
  KVFERRY_RETURN_IF_ERROR(stage.flows[0]->Check());
  row.Add("wire_bytes", "bytes", plain.series[0].last().bytes, kBytes)
      .Add("whole_seconds", "whole transfer", whole, kSeconds)
      .Add("wait_seconds", "wait after the last", Median(waits), kSeconds)
      .Add("ratio", "ratio", Median(waits) / whole, kNumber)
      .AtMost(readiness == Readiness::kByToken ? 0.2 : 0.15);
  return absl::OkStatus();
}

}  // namespace

Suite SubmitSuite(const Settings& settings) {
  Suite suite{{.suite = "submit",
               .title = "Time in the calls to offer and pull",
               .method =
                   "2,048 shuffled pages of 80 layers, which are 327,680 "
                   "pieces, and for comparison the same pages of 2 layers.",
               .plots = {{"p50", "p50_seconds"}}}};
  suite.Add(settings.paths, "2,048 pages", [&](const Path& path, Rows& rows) {
    return Submit(settings, path, rows);
  });
  return suite;
}

Suite LatencySuite(const Settings& settings) {
  Suite suite{
      {.suite = "latency",
       .title = "Pulling one page",
       .method = "From the call to pull until wait returns, for a page of 16 "
                 "tokens of one head. The target is for p50 when idle, and for "
                 "p99 beside a large pull between the same two agents.",
       .plots = {{"p50", "p50_seconds", ""}, {"p99", "p99_seconds", ""}}}};
  for (const int layers : {2, 32}) {
    suite.Add(settings.paths, Cat("idle, ", layers, " layers"),
              [&, layers](const Path& path, Rows& rows) {
                return Idle(settings, layers, path, rows[0]);
              });
  }
  suite.Add(settings.paths, Cat("beside ", FormatBytes(4 * settings.size)),
            [&](const Path& path, Rows& rows) {
              return UnderLoad(settings, path, rows[0]);
            });
  return suite;
}

Suite OverlapSuite(const Settings& settings) {
  Suite suite{
      {.suite = "overlap",
       .title = "Sending layers or chunks while later ones are computed",
       .method = "The source marks its 32 layers ready one by one, or extends "
                 "its offer in 8 chunks, at half the "
                 "rate at which the path moves them. The whole transfer is one "
                 "with every layer ready from the start.",
       .plots = {{"Wait after the last, against the whole", "ratio"}}}};
  suite.Add(settings.paths, "32 layers", [&](const Path& path, Rows& rows) {
    return Overlap(settings, Readiness::kByLayer, path, rows[0]);
  });
  suite.Add(settings.paths, "8 chunks", [&](const Path& path, Rows& rows) {
    return Overlap(settings, Readiness::kByToken, path, rows[0]);
  });
  return suite;
}

}  // namespace kvferry::bench
