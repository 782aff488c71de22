// The suites that show what keeping a representation saves.
#include "agent/base/status.h"
#include "bench/suites/suite.h"
#include "trial/rig/measure.h"
#include "trial/text.h"

namespace kvferry::bench {
namespace {

Path Mapped(const Settings& settings) {
  return {"shm", MemoryKind::kShared, settings.paths[0].copy_threads};
}

absl::Status Borrow(const Settings& settings, const Path& path, Row& row) {
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage,
      Stage::Create(settings.site, path,
                    {{.source = "vllm:page=8", .bytes = settings.size / 256},
                     {.source = "vllm:page=8", .bytes = settings.size * 4}}));
  const int64_t rounds = settings.Rounds(200);
  std::vector<double> seconds[2];
  // The checks come first and last, since reading the pages empties the cache.
  for (int64_t round = -1; round <= rounds; ++round) {
    const bool check = round < 0 || round == rounds;
    for (const int i : {0, 1}) {
      KVFERRY_ASSIGN_OR_RETURN(const double took,
                               stage.flows[i]->Borrow(check));
      if (!check) seconds[i].push_back(took);
    }
  }
  row.Add("small_seconds", "small", Median(seconds[0]), kSeconds)
      .Add("large_seconds", "large", Median(seconds[1]), kSeconds)
      .Add("ratio", "ratio", Median(seconds[1]) / Median(seconds[0]), kNumber)
      .AtMost(1.2);
  return absl::OkStatus();
}

struct Outcome {
  const char* name;
  const char* destination;  // From "hnd". Empty borrows.
};

constexpr Outcome kOutcomes[] = {{"direct", ""},
                                 {"relocate", "hnd"},
                                 {"convert, layout", "nhd"},
                                 {"convert, to fp8", "hnd:fp8"}};

absl::StatusOr<double> Once(Flow& flow, bool borrow) {
  if (borrow) return flow.Borrow(/*check=*/false);
  KVFERRY_ASSIGN_OR_RETURN(const Round round, flow.Run());
  return round.seconds;
}

absl::Status Touch(const Settings& settings, const Outcome& outcome,
                   const Path& path, Row& row) {
  const Workload workload = {.source = "hnd",
                             .destination = outcome.destination,
                             .bytes = settings.size};
  KVFERRY_ASSIGN_OR_RETURN(const Stage stage,
                           Stage::Create(settings.site, path, {workload}));
  Flow& flow = *stage.flows[0];
  const bool borrow = workload.destination.empty();
  KVFERRY_RETURN_IF_ERROR(borrow ? flow.Borrow(/*check=*/true).status()
                                 : flow.WarmUp());
  KVFERRY_ASSIGN_OR_RETURN(const Stats before, stage.link->GetStats());
  std::vector<double> seconds(settings.Rounds(5));
  for (double& took : seconds) {
    KVFERRY_ASSIGN_OR_RETURN(took, Once(flow, borrow));
  }
  KVFERRY_ASSIGN_OR_RETURN(const Stats after, stage.link->GetStats());
  if (!borrow) KVFERRY_RETURN_IF_ERROR(flow.Check());

  const double bytes =
      flow.prepared().tokens * flow.prepared().source.TokenBytes();
  row.Add("source_bytes", "request", bytes, kBytes)
      .Add("p50_seconds", "time", Median(seconds), kSeconds);
  Stats grown = after - before;
  double written = 0;
  for (const std::string kernel : {"byte_copy", "relayout", "cast", "zero"}) {
    const std::string key = kernel + "_bytes";
    const double each = static_cast<double>(grown[key]) / seconds.size();
    row.Add(key, kernel == "byte_copy" ? "byte copy" : kernel, each, kBytes);
    written += each;
  }
  row.Add("copies", "copies", written / bytes, kNumber);
  return absl::OkStatus();
}

}  // namespace

Suite BorrowSuite(const Settings& settings) {
  return {
      .table = {.suite = "borrow",
                .title = "Borrowing a small and a large request",
                .method = "The median time in the call to borrow, once the "
                          "pool is mapped. Llama-3.1-8B, in pages of 1 MiB.",
                .plots = {{"Large against small", "ratio"}}},
      .cases = {{Cat(FormatBytes(settings.size / 256), " and ",
                     FormatBytes(settings.size * 4)),
                 Mapped(settings),
                 [&](const Path& path, Rows& rows) {
                   return Borrow(settings, path, rows[0]);
                 }}},
      .one_host = true};
}

Suite OutcomesSuite(const Settings& settings) {
  Suite suite{
      {.suite = "outcomes",
       .title = "The work that each outcome does",
       .method = "Bytes that both agents' kernels write for one request, "
                 "from the agents' own counters. Copies is their sum over the "
                 "request's size; what UCX and the system copy comes on top.",
       .plots = {{"Copies", "copies"}, {"Time", "p50_seconds"}}}};
  for (const Outcome& outcome : kOutcomes) {
    std::vector<Path> paths = settings.paths;
    if (*outcome.destination == '\0') {
      std::erase_if(paths, [](const Path& path) { return !path.mapped(); });
    }
    suite.Add(paths, outcome.name, [&](const Path& path, Rows& rows) {
      return Touch(settings, outcome, path, rows[0]);
    });
  }
  return suite;
}

}  // namespace kvferry::bench
