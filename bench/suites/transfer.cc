// Any two pools, against the ceiling.
#include <algorithm>
#include <array>

#include "agent/base/status.h"
#include "bench/suites/suite.h"
#include "trial/rig/measure.h"

namespace kvferry::bench {
namespace {

// The share of one memcpy that kvferry aims for over shm, or 0 where it states
// none.
double Target(const Path& path, int64_t piece) {
  const auto targets =
      path.mapped() ? std::array{0.7, 0.95, 1.0} : std::array{0.4, 0.55, 0.7};
  if (piece < 256) return 0;
  return targets[piece >= 32 << 10 ? 2 : piece >= 4 << 10 ? 1 : 0];
}

constexpr double kEncryptedTarget = 0.85;  // Of the ceiling.

std::string WayOf(const Series& series) {
  const std::string& first = series.rounds.front().way;
  return std::ranges::count(series.rounds, first, &Round::way) ==
                 series.rounds.size()
             ? first
             : "mixed";
}

absl::Status Measure(const Settings& settings, const Point& point,
                     const Path& path, Row& row) {
  const Workload& workload = point.workload;
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage,
      Stage::Create(settings.site, path, {workload}, point.peers));
  const Prepared& prepared = stage.flows[0]->prepared();
  const int64_t bytes =
      prepared.route.wire_bytes * workload.concurrency * point.peers;
  std::vector<Ceiling> ceilings;
  KVFERRY_ASSIGN_OR_RETURN(ceilings.emplace_back(),
                           Ceiling::Best(*stage.link, bytes, settings.size));
  if (path.transport == "shm" && path.memory != MemoryKind::kCuda &&
      path.destination() != MemoryKind::kCuda) {
    KVFERRY_ASSIGN_OR_RETURN(ceilings.emplace_back(),
                             Ceiling::OneMemcpy(bytes, settings.size));
  }
  const int64_t rounds =
      settings.Rounds(std::clamp<int64_t>(9 * settings.size / bytes, 5, 200));
  KVFERRY_ASSIGN_OR_RETURN(
      const Measured measured,
      Interleave(stage.All(), rounds, ceilings, settings.duration));
  KVFERRY_ASSIGN_OR_RETURN(Stats stats, stage.link->GetStats());

  const Series& series = measured.series[0];
  const double limit = Median(measured.ceiling_seconds[0]);
  const double best = Percentile(series.Each(&Round::seconds), 0);
  const double requests = bytes / series.Seconds() / prepared.request_bytes;
  row.Add("source", "", prepared.source.Summary())
      .Add("destination", "", prepared.destination.Summary())
      .Add("outcome", "", series.last().report.mode);
  if (path.transport == "rdma") row.Add("way", "way", WayOf(series));
  row.Add("tokens", "", prepared.tokens, kCount)
      .Add("concurrency", "", workload.concurrency, kCount)
      .Add("peers", "", point.peers, kCount)
      .Add("rounds", "", std::ssize(series.rounds), kCount)
      .Add("piece_bytes", point.piece > 0 ? "" : "piece",
           prepared.route.piece_bytes, kBytes)
      .Add("wire_bytes", point.piece > 0 ? "" : "bytes", series.last().bytes,
           kBytes)
      .Add("gigabytes_per_second", "GB/s", series.GigabytesPerSecond(), kNumber)
      .Add("gigabits_per_second", "Gbit/s", 8 * series.GigabytesPerSecond(),
           kNumber)
      .Add("tokens_per_second", point.piece > 0 ? "" : "tokens/s",
           requests * prepared.tokens, kCount)
      .Add("requests_per_second", "requests/s", requests, kNumber)
      .Add("best_gigabytes_per_second", "", series.last().bytes / best / 1e9,
           kNumber)
      .Add("ceiling", "", ceilings[0].name())
      .Add("ceiling_gigabytes_per_second", "ceiling GB/s", bytes / limit / 1e9,
           kNumber)
      .Add("best_ratio", "", Percentile(measured.ceiling_seconds[0], 0) / best,
           kNumber)
      .Add("ratio", "share", limit / series.Seconds(), kNumber);
  if (stage.link->prefill().streams_encrypted(path))
    row.AtLeast(kEncryptedTarget);
  if (ceilings.size() > 1) {
    row.Add("memcpy_ratio", settings.targets ? "of memcpy" : "",
            Median(measured.ceiling_seconds[1]) / series.Seconds(), kNumber);
    if (const double target = Target(path, point.piece); target > 0)
      row.AtLeast(target);
  }
  const int64_t decode = stats["decode_extra_bytes"];
  const int64_t prefill = stats["prefill_extra_bytes"];
  row.Add("p50_seconds", "p50", Median(series.Latencies()), kSeconds)
      .Add("p99_seconds", "p99", Percentile(series.Latencies(), 99), kSeconds)
      .Add("offer_seconds", "", Median(series.Each(&Round::offer_seconds)),
           kSeconds)
      .Add("pull_seconds", "", Median(series.Each(&Round::pull_seconds)),
           kSeconds)
      .Add("cpu_seconds_per_gb", "CPU s/GB", series.CpuSecondsPerGb(), kNumber)
      .Add(
          "loop_seconds_per_gb", settings.targets ? "loop/GB" : "",
          Median(series.Each(&Round::loop_seconds)) / series.last().bytes * 1e9,
          kSeconds)
      .Add("extra_bytes", "memory", std::max(decode, prefill), kBytes)
      .Add("decode_extra_bytes", "", decode, kBytes)
      .Add("prefill_extra_bytes", "", prefill, kBytes);
  for (const Point::Label& label : point.labels) {
    if (row.Find(label.axis) != nullptr)
      row.lines[label.axis] = point.Name(label.axis);
  }
  return absl::OkStatus();
}

}  // namespace

Suite TransferSuite(const Settings& settings) {
  Suite suite{
      {.suite = "transfer",
       .title = "Transfers against the ceiling",
       .method =
           "Medians, with shuffled tables and every byte checked. The ceiling "
           "is the best plain copy of the same bytes on as many threads, or "
           "over a network the best of 1 to 8 plain TCP sockets, run in turns "
           "with the pulls. Share is the rate over the ceiling's. Memory is "
           "the larger agent's peak beyond its pools.",
       .plots = {{"GB/s", "gigabytes_per_second",
                  "ceiling_gigabytes_per_second", "ceiling"},
                 {"Share of the ceiling", "ratio"}},
       .curves = {{"piece_bytes", "piece size"},
                  {"tokens", "tokens in a request"},
                  {"concurrency", "requests at once"},
                  {"peers", "peers"}}}};
  if (const std::string& common = settings.points[0].common; !common.empty()) {
    suite.table.title += ": " + common;
  }
  for (const Point& point : settings.points) {
    suite.Add(settings.paths, point.Name(), [&](const Path& path, Rows& rows) {
      return Measure(settings, point, path, rows[0]);
    });
  }
  return suite;
}

}  // namespace kvferry::bench
