#include <algorithm>

#include <set>
#include "agent/base/clock.h"
#include "agent/plan/cover.h"
#include "agent/plan/table.h"
#include "agent/snapshot/saved.h"
#include "agent/snapshot/snapshot.h"

namespace kvferry::snapshot {
namespace {

// A GPU cannot reach ordinary memory, so pages go through this much staging.
constexpr int64_t kStagedBytes = 16 << 20;

std::string FileName(const std::string& path) {
  return Cat("snapshot ", Quoted(path));
}

absl::StatusOr<plan::PlanPtr> PlanFor(const Saved& saved,
                                      const PoolAccess& pool,
                                      const LoadOptions& options) {
  // Version 1 lets a pool with no shard take some of a file's layers.
  auto destination = std::make_shared<plan::Geometry>(*pool.geometry);
  destination->whole &= saved.manifest.version >= 2;
  KVFERRY_ASSIGN_OR_RETURN(auto plan,
                           plan::MakePlan(saved.survey.geometry, destination));
  KVFERRY_RETURN_IF_ERROR(
      plan::CheckSame("tag", saved.manifest.tag, options.tag));
  if (!options.lossy) KVFERRY_RETURN_IF_ERROR(plan->loss);
  return plan;
}

// A pool with no shard is the whole model, so no other file may have its
// tokens.
absl::Status CheckApart(std::span<const Saved> files,
                        std::span<const std::string> paths) {
  for (size_t i = 0; i < files.size(); ++i) {
    const Manifest& own = files[i].manifest;
    for (size_t j = 0; own.whole != 0 && j < files.size(); ++j) {
      const Manifest& other = files[j].manifest;
      if (paths[i] != paths[j] && other.first_token < own.tokens &&
          own.first_token < other.tokens) {
        return Annotate(FileName(paths[i]), plan::NotAlone("snapshot"));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Fill(const Saved& saved, const plan::Walk& walk,
                  const PoolAccess& pool, const plan::Pages& to) {
  const plan::Pages from{saved.survey.regions, saved.table.data()};
  plan::Copies copies;
  if (pool.device.host_accessible()) {
    walk.Direct({0, walk.size()}, from, to, copies);
    return pool.Run(copies, kernels::Stores::kStreaming);
  }
  KVFERRY_ASSIGN_OR_RETURN(const auto staging, pool.Staging(kStagedBytes));
  for (plan::Slice slice; slice.to < walk.size();) {
    slice = walk.Cut(slice.to, walk.size(), kStagedBytes);
    copies.clear();
    walk.Pack(slice, from, staging.get(), copies);
    kernels::RunOnCpu(copies, kernels::Stores::kCached);
    copies.clear();
    walk.Unpack(slice, staging.get(), to, copies);
    KVFERRY_RETURN_IF_ERROR(pool.Run(copies, kernels::Stores::kStreaming));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> Load(const PoolAccess& pool,
                            std::span<const std::string> paths,
                            const LoadOptions& options) {
  const Time started = SteadyClock().Now();
  std::vector<Saved> files;
  std::vector<plan::Holding> holdings;
  int64_t end = options.tokens.value_or(0);
  for (const std::string& path : paths) {
    auto saved = Saved::Open(path, options);
    auto plan = saved.ok() ? PlanFor(*saved, pool, options) : saved.status();
    KVFERRY_RETURN_IF_ERROR(Annotate(FileName(path), plan.status()));
    if ((*plan)->steps.empty())
      *saved = {saved->manifest};  // Frees its memory.
    const Manifest& manifest = files.emplace_back(*std::move(saved)).manifest;
    if (!options.tokens) end = std::max(end, manifest.tokens);
    holdings.push_back(
        {*std::move(plan), manifest.first_token, manifest.tokens});
  }
  KVFERRY_RETURN_IF_ERROR(CheckApart(files, paths));
  const int64_t begin = std::max(options.first_token, options.skip_tokens);
  KVFERRY_ASSIGN_OR_RETURN(
      const auto shares,
      plan::Cover(*pool.geometry, plan::Everything(*pool.geometry),
                  {begin, end, plan::Residues(pool.geometry->tokens)}, holdings,
                  pool.rank, "snapshot"));
  KVFERRY_ASSIGN_OR_RETURN(
      const auto table, plan::CheckTable(*pool.geometry, options.pages, begin,
                                         end, /*distinct=*/true));
  Report report{.mode = std::string(Name(plan::Mode::kRelocate)),
                .reason = "there was nothing to move",
                .transport = "file",
                .tokens = end};
  if (begin >= end) return report;
  KVFERRY_RETURN_IF_ERROR(
      pool.offered.CheckWrite(table, options.skip_tokens, begin, end));
  std::set<int> read;
  for (const plan::Share& share : shares) read.insert(share.source);
  for (const int i : read)
    KVFERRY_RETURN_IF_ERROR(
        Annotate(FileName(paths[i]), files[i].CheckPages(pool.threads)));
  report.sources = read.size();

  const plan::Pages to{pool.regions, table.data()};
  plan::Copies zeros;
  pool.eraser.Around(options.skip_tokens, begin, end, to, zeros);
  KVFERRY_RETURN_IF_ERROR(pool.Run(zeros, kernels::Stores::kCached));
  for (const plan::Share& share : shares) {
    const plan::Walk walk(share.plan, share.tokens);
    KVFERRY_RETURN_IF_ERROR(Fill(files[share.source], walk, pool, to));
    if (report.bytes == 0 || share.plan->mode == plan::Mode::kConvert) {
      report.mode = Name(share.plan->mode);
      report.reason = share.plan->reason;
    }
    report.bytes += walk.Bytes({0, walk.size()});
  }
  report.seconds = Seconds(SteadyClock().Now() - started);
  return report;
}

}  // namespace kvferry::snapshot
