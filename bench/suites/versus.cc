// The suites that measure one transfer against another.
#include <algorithm>

#include "agent/base/status.h"
#include "bench/suites/suite.h"
#include "trial/rig/measure.h"

namespace kvferry::bench {
namespace {

constexpr int kRounds = 7;

// Runs two workloads in turns on one link: the baseline, then the other.
absl::StatusOr<Measured> Versus(const Settings& settings, const Stage& stage) {
  return Interleave(stage.All(), settings.Rounds(kRounds));
}

struct Conversion {
  const char* name;
  const char* source;
  const char* destination;
  const char* baseline;  // On both sides.
  double target = 0.7;
};

constexpr Conversion kConversions[] = {
    {"head-major to token-major", "hnd", "nhd", "hnd"},
    {"TP4 to TP1", "nhd:tp4", "nhd", "nhd"},
    {"pages of 16 to 64", "hnd", "hnd:page=64", "hnd"},
    {"bfloat16 to fp8", "hnd", "hnd:fp8", "hnd"},
    {"fp8 to bfloat16", "hnd:fp8", "hnd", "hnd"},
    {"layout, TP, page and fp8", "hnd:tp4", "nhd:page=64:fp8", "hnd"},
    {"transposed keys", "nhd", "vllm-cpu", "nhd", 0.4},
    {"split keys", "nhd", "rocm", "nhd", 0.4},
};

absl::Status Convert(const Settings& settings, const Conversion& conversion,
                     const Path& path, Row& row) {
  const Workload baseline = Relocation(conversion.baseline, settings.size);
  KVFERRY_ASSIGN_OR_RETURN(const Prepared prepared, Prepare(baseline));
  const Workload other = {.source = conversion.source,
                          .destination = conversion.destination,
                          .tokens = prepared.tokens};
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage, Stage::Create(settings.site, path, {baseline, other}));
  KVFERRY_ASSIGN_OR_RETURN(const Measured measured, Versus(settings, stage));
  const Series& plain = measured.series[0];
  const Series& converted = measured.series[1];
  const Prepared& pools = stage.flows[1]->prepared();
  row.Add("source", "", pools.source.Summary())
      .Add("destination", "", pools.destination.Summary())
      .Add("outcome", "", converted.last().report.mode)
      .Add("tokens", "", pools.tokens, kCount)
      .Add("piece_bytes", "piece", pools.route.piece_bytes, kBytes)
      .Add("gigabytes_per_second", "wire GB/s", converted.GigabytesPerSecond(),
           kNumber)
      .Add("tokens_per_second", "tokens/s", converted.TokensPerSecond(), kCount)
      .Add("baseline_tokens_per_second", "relocate", plain.TokensPerSecond(),
           kCount)
      .Add("ratio", "ratio", plain.Seconds() / converted.Seconds(), kNumber);
  // Where the wire is the limit, narrowing at the source must pay for itself.
  const bool narrows =
      pools.destination.TokenBytes() < pools.source.TokenBytes();
  row.AtLeast(narrows && path.transport == "tcp" ? 1 : conversion.target);
  return absl::OkStatus();
}

Row& AddRates(Row& row, const Series& baseline, const Series& other) {
  return row.Add("wire_bytes", "bytes", other.last().bytes, kBytes)
      .Add("gigabytes_per_second", "GB/s", other.GigabytesPerSecond(), kNumber)
      .Add("baseline_gigabytes_per_second", "baseline",
           baseline.GigabytesPerSecond(), kNumber);
}

absl::Status SmallPieces(const Settings& settings,
                         const std::vector<Workload>& large_and_small,
                         double target, const Path& path, Row& row) {
  KVFERRY_ASSIGN_OR_RETURN(const Stage stage,
                           Stage::Create(settings.site, path, large_and_small));
  KVFERRY_ASSIGN_OR_RETURN(const Measured measured, Versus(settings, stage));
  KVFERRY_ASSIGN_OR_RETURN(const Stats before, stage.link->GetStats());
  KVFERRY_ASSIGN_OR_RETURN(const Round round, stage.flows[1]->Run());
  KVFERRY_ASSIGN_OR_RETURN(const Stats after, stage.link->GetStats());
  Stats grown = after - before;
  const double piece = stage.flows[1]->prepared().route.piece_bytes;
  const Series& large = measured.series[0];
  const Series& small = measured.series[1];
  AddRates(row, large, small)
      .Add("pieces", "pieces", round.bytes / piece, kCount)
      .Add("messages", "messages",
           grown["messages_sent"] + grown["chunks_sent"], kCount)
      .Add("ratio", "ratio",
           small.GigabytesPerSecond() / large.GigabytesPerSecond(), kNumber)
      .AtLeast(target);
  return absl::OkStatus();
}

absl::Status Digests(const Settings& settings, const Path& path, Row& row) {
  const Workload plain = Relocation(OneRank(16), settings.size);
  Workload digested = plain;
  digested.verify = true;
  KVFERRY_ASSIGN_OR_RETURN(
      const Stage stage, Stage::Create(settings.site, path, {plain, digested}));
  KVFERRY_ASSIGN_OR_RETURN(const Measured measured, Versus(settings, stage));
  AddRates(row, measured.series[0], measured.series[1])
      .Add("ratio", "ratio",
           measured.series[1].GigabytesPerSecond() /
               measured.series[0].GigabytesPerSecond(),
           kNumber);
  if (path.transport == "tcp") row.AtLeast(0.9);
  return absl::OkStatus();
}

// Ten times the tokens from one peer, or the same tokens from each of ten.
absl::Status Scale(const Settings& settings, int peers, const Path& path,
                   Row& row) {
  const Workload one =
      Relocation(OneRank(16), settings.size / 4, settings.size);
  const Workload ten = Relocation(OneRank(16), one.bytes * 10 / peers);
  KVFERRY_ASSIGN_OR_RETURN(const Stage small,
                           Stage::Create(settings.site, path, {one}));
  KVFERRY_ASSIGN_OR_RETURN(const Stage large,
                           Stage::Create(settings.site, path, {ten}, peers));
  KVFERRY_ASSIGN_OR_RETURN(
      const Measured measured,
      Interleave({small.flows[0].get(), large.flows[0].get()},
                 settings.Rounds(kRounds)));
  KVFERRY_ASSIGN_OR_RETURN(Stats stats, large.link->GetStats());
  AddRates(row, measured.series[0], measured.series[1])
      .Add("decode_extra_bytes", "decode memory", stats["decode_extra_bytes"],
           kBytes)
      .Add("prefill_extra_bytes", "prefill memory",
           stats["prefill_extra_bytes"], kBytes)
      .Add("ratio", "time per byte",
           measured.series[0].GigabytesPerSecond() /
               measured.series[1].GigabytesPerSecond(),
           kNumber)
      .AtMost(1.2);
  return absl::OkStatus();
}

}  // namespace

Suite ConvertSuite(const Settings& settings) {
  Suite suite{{.suite = "convert",
               .title = "Convert against relocate",
               .method =
                   "Llama-3.1-8B. Each conversion runs in turns with a "
                   "relocation of the same tokens in bfloat16, at TP1 "
                   "and with pages of 16. Medians; every byte is checked.",
               .plots = {{"Tokens a second, against relocate", "ratio"}}}};
  for (const Conversion& conversion : kConversions) {
    suite.Add(settings.paths, conversion.name,
              [&](const Path& path, Rows& rows) {
                return Convert(settings, conversion, path, rows[0]);
              });
  }
  return suite;
}

Suite PagesSuite(const Settings& settings) {
  Suite suite{{.suite = "pages",
               .title = "One token a piece",
               .method =
                   "Pages of 1 are 32 layers of one head, against the same "
                   "bytes in pages of 64. CP8 is DeepSeek-V3 in fp8, from one "
                   "rank to 8 in one agent that take every eighth token, "
                   "against one rank "
                   "to one. Messages are those of "
                   "both agents for one request, chunks included.",
               .plots = {{"Rate against the baseline", "ratio"}}}};
  suite.Add(settings.paths, "pages of 1", [&](const Path& path, Rows& rows) {
    const int64_t bytes = settings.size / 4;
    return SmallPieces(settings,
                       {Relocation(OneRank(64), bytes, settings.size),
                        Relocation(OneRank(1), bytes, settings.size)},
                       0.5, path, rows[0]);
  });
  suite.Add(settings.paths, "MLA to CP8", [&](const Path& path, Rows& rows) {
    const Workload whole = Relocation("deepseek-v3:fp8", settings.size);
    Workload sharded = whole;
    sharded.destination += ":cp=8";
    return SmallPieces(settings, {whole, sharded}, 0.7, path, rows[0]);
  });
  return suite;
}

Suite DigestsSuite(const Settings& settings) {
  Suite suite{{.suite = "digests",
               .title = "The cost of digests",
               .method =
                   "Pieces of 4 KiB with verify, in turns with the same pull "
                   "without it. Plain text between hosts always has digests, "
                   "so this runs on one host.",
               .plots = {{"Rate against no digests", "ratio"}}}};
  suite.one_host = true;
  suite.Add(settings.paths, "verify", [&](const Path& path, Rows& rows) {
    return Digests(settings, path, rows[0]);
  });
  return suite;
}

Suite ScaleSuite(const Settings& settings) {
  Suite suite{
      {.suite = "scale",
       .title = "Ten times the load",
       .method = "Pieces of 4 KiB. The baseline is a tenth of the bytes from "
                 "one peer, taken in turns from a larger pool. Each peer is a "
                 "process. Memory is the peak beyond the pools; the decode "
                 "figure includes the baseline's agent.",
       .plots = {{"Time per byte, against the baseline", "ratio"}}}};
  suite.Add(settings.paths, "10x tokens", [&](const Path& path, Rows& rows) {
    return Scale(settings, 1, path, rows[0]);
  });
  suite.Add(settings.paths, "10x peers", [&](const Path& path, Rows& rows) {
    return Scale(settings, 10, path, rows[0]);
  });
  return suite;
}

}  // namespace kvferry::bench
