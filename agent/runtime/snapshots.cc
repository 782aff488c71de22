// Saves and loads, on the caller's thread.
#include "absl/cleanup/cleanup.h"
#include "agent/base/shortage.h"
#include "agent/core/pull.h"
#include "agent/runtime/backend.h"
#include "agent/runtime/checks.h"
#include "agent/snapshot/snapshot.h"

namespace kvferry {
namespace {

absl::Status CheckPath(const std::string& path) {
  if (path.find('\0') == std::string::npos) return absl::OkStatus();
  return Invalid("the path ", plan::Quote(path), " has a null character");
}

// Holds the pool open meanwhile.
template <typename Options, typename Work>
auto WithSite(const runtime::PoolState& state, const Options& options,
              const Work& work)
    -> decltype(work(std::declval<snapshot::Site>())) {
  using runtime::Activity;
  runtime::AgentState& agent = *state.agent;
  const runtime::Registration& pool = *state.pool;
  KVFERRY_RETURN_IF_ERROR(agent.birthplace().Check());
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(
      runtime::CheckTokenCount("first_token", options.first_token));
  KVFERRY_RETURN_IF_ERROR(runtime::CheckTokenCount(
      "tokens", std::optional(options.tokens).value_or(0)));
  KVFERRY_RETURN_IF_ERROR(
      agent.activity().Begin(pool.id(), Activity::kFile, absl::OkStatus));
  const absl::Cleanup end = [&] {
    agent.activity().End(pool.id(), Activity::kFile, [] {});
  };
  const snapshot::Site site = state.site();
  if (const Stream stream = runtime::WithStream(options, state).stream) {
    KVFERRY_RETURN_IF_ERROR(snapshot::Await([&](device::Done done) {
      site.device.After(*stream, std::move(done));
    }));
  }
  return UnlessShort([&] { return work(site); });
}

}  // namespace

absl::Status Pool::Save(const std::string& path,
                        const SaveOptions& options) const {
  KVFERRY_RETURN_IF_ERROR(CheckPath(path));
  return WithSite(*state_, options, [&](const snapshot::Site& site) {
    return snapshot::Save(site, path, options);
  });
}

absl::StatusOr<Report> Pool::Load(std::span<const std::string> paths,
                                  const LoadOptions& options) const {
  if (paths.empty() || paths.size() > core::kMaxTickets) {
    return Invalid("there are ", paths.size(),
                   " paths; pass one for each rank that saved, at most ",
                   core::kMaxTickets);
  }
  for (const std::string& path : paths)
    KVFERRY_RETURN_IF_ERROR(CheckPath(path));
  KVFERRY_RETURN_IF_ERROR(state_->pool->writable);
  KVFERRY_RETURN_IF_ERROR(
      runtime::CheckTokenCount("skip_tokens", options.skip_tokens));
  return WithSite(*state_, options, [&](const snapshot::Site& site) {
    return snapshot::Load(site, paths, options);
  });
}

}  // namespace kvferry
