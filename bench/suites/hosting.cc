// The suite that shows what a sidecar costs.
#include "agent/base/status.h"
#include "bench/suites/suite.h"
#include "trial/rig/measure.h"
#include "trial/text.h"

namespace kvferry::bench {
namespace {

// The same workload embedded and through two sidecars, in turns.
absl::StatusOr<std::vector<Series>> BothWays(const Settings& settings,
                                             Path path,
                                             const Workload& workload,
                                             int64_t rounds) {
  if (path.destination() == MemoryKind::kHost)
    path.destination_memory = MemoryKind::kShared;
  KVFERRY_ASSIGN_OR_RETURN(const Stage embedded,
                           Stage::Create(settings.site, path, {workload}));
  path.sidecars = true;
  KVFERRY_ASSIGN_OR_RETURN(const Stage attached,
                           Stage::Create(settings.site, path, {workload}));
  KVFERRY_ASSIGN_OR_RETURN(
      Measured measured,
      Interleave({embedded.flows[0].get(), attached.flows[0].get()},
                 settings.Rounds(rounds)));
  return std::move(measured.series);
}

absl::Status CompareHosting(const Settings& settings, const Path& path,
                            Rows& rows) {
  KVFERRY_ASSIGN_OR_RETURN(
      const auto large,
      BothWays(settings, path, Relocation(OneRank(16), settings.size), 21));
  KVFERRY_ASSIGN_OR_RETURN(
      const auto small, BothWays(settings, path, OnePage(settings, 32), 1000));
  const auto add = [&](const std::string& name, const auto& series) -> Row& {
    const double embedded = series[0].Seconds();
    const double attached = series[1].Seconds();
    return Another(rows, name)
        .Add("embedded_seconds", "embedded", embedded, kSeconds)
        .Add("p50_seconds", "sidecars", attached, kSeconds)
        .Add("gigabytes_per_second", "GB/s", series[1].GigabytesPerSecond(),
             kNumber)
        .Add("extra_seconds", "extra", attached - embedded, kSeconds)
        .Add("ratio", "share", embedded / attached, kNumber);
  };
  add(FormatBytes(settings.size), large).AtLeast(0.9);
  add("one page", small).AtMost(200e-6, kSeconds, "extra_seconds");
  return absl::OkStatus();
}

}  // namespace

Suite SidecarSuite(const Settings& settings) {
  Suite suite{
      .table = {.suite = "sidecar",
                .title = "Two sidecars against two embedded agents",
                .method = "Medians of rounds taken in turns, for a large pull "
                          "in pieces of 4 KiB and for one page. All pools lie "
                          "in shareable memory, which a sidecar needs.",
                .plots = {{"Throughput against embedded", "ratio"}}},
      .one_host = true};
  std::vector<Path> paths;
  for (Path path : settings.paths) {
    if (path.memory == MemoryKind::kHost) path.memory = MemoryKind::kShared;
    if (std::ranges::count(paths, path) == 0) paths.push_back(path);
  }
  suite.Add(paths, "large and small", [&](const Path& path, Rows& rows) {
    return CompareHosting(settings, path, rows);
  });
  return suite;
}

}  // namespace kvferry::bench
