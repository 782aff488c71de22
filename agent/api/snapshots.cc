// Saves and loads, on the caller's thread.
#include "absl/cleanup/cleanup.h"
#include "agent/api/backend.h"
#include "agent/api/checks.h"
#include "agent/base/shortage.h"
#include "agent/core/pull.h"
#include "agent/snapshot/snapshot.h"

namespace kvferry {
namespace {

absl::Status CheckPath(const std::string& path) {
  if (path.find('\0') == std::string::npos) return absl::OkStatus();
  return Invalid("the path ", Quoted(path), " has a null character");
}

// Holds the pool open meanwhile.
template <typename Options, typename Work>
auto WithAccess(const api::PoolState& state, const Options& options,
                const Work& work)
    -> decltype(work(std::declval<snapshot::PoolAccess>())) {
  using api::Admission;
  api::Backend& agent = *state.agent;
  const core::Pool& pool = *state.pool;
  KVFERRY_RETURN_IF_ERROR(agent.fork_guard().Check());
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(
      api::CheckTokenCount("first_token", options.first_token));
  KVFERRY_RETURN_IF_ERROR(api::CheckTokenCount(
      "tokens", std::optional(options.tokens).value_or(0)));
  KVFERRY_RETURN_IF_ERROR(
      agent.admission().Begin(pool.id(), Admission::kFile, absl::OkStatus));
  const absl::Cleanup end = [&] {
    agent.admission().End(pool.id(), Admission::kFile, [] {});
  };
  const snapshot::PoolAccess access = state.access();
  if (const Stream stream = api::WithStream(options, state).stream) {
    KVFERRY_RETURN_IF_ERROR(snapshot::Await([&](device::Done done) {
      access.device.After(*stream, std::move(done));
    }));
  }
  return UnlessShort([&] { return work(access); });
}

}  // namespace

absl::Status Pool::Save(const std::string& path,
                        const SaveOptions& options) const {
  KVFERRY_RETURN_IF_ERROR(CheckPath(path));
  return WithAccess(*state_, options, [&](const snapshot::PoolAccess& access) {
    return snapshot::Save(access, path, options);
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
      api::CheckTokenCount("skip_tokens", options.skip_tokens));
  return WithAccess(*state_, options, [&](const snapshot::PoolAccess& access) {
    return snapshot::Load(access, paths, options);
  });
}

}  // namespace kvferry
