// The issuers that an agent's pools have published.
#ifndef KVFERRY_AGENT_LOCAL_LABELS_H_
#define KVFERRY_AGENT_LOCAL_LABELS_H_

#include <map>
#include <mutex>
#include <string>

#include "agent/base/status.h"
#include "agent/core/pool.h"

namespace kvferry::local {

// Thread-safe.
class Labels {
 public:
  absl::Status Add(const std::string& label, const core::Issuer& issuer) {
    const std::lock_guard lock(mutex_);
    if (issuers_.size() >= kMost)
      return Exhausted("the limit of ", kMost, " labels is reached");
    if (issuers_.emplace(label, issuer).first->second.origin.pool ==
        issuer.origin.pool)
      return absl::OkStatus();
    return absl::AlreadyExistsError(Cat("another pool is published as ",
                                        Quoted(label),
                                        "; put the rank in the label"));
  }

  void Remove(uint32_t pool) {
    const std::lock_guard lock(mutex_);
    std::erase_if(issuers_, [&](const auto& entry) {
      return entry.second.origin.pool == pool;
    });
  }

  absl::StatusOr<std::string> Find(const std::string& label) const {
    const std::lock_guard lock(mutex_);
    const auto found = issuers_.find(label);
    if (found != issuers_.end()) return found->second.ToString();
    return absl::NotFoundError(
        Cat("no pool is published as ", Quoted(label),
            "; check the label, or try again once that engine has started"));
  }

 private:
  static constexpr size_t kMost = 1 << 16;

  mutable std::mutex mutex_;
  std::map<std::string, core::Issuer> issuers_;
};

}  // namespace kvferry::local

#endif  // KVFERRY_AGENT_LOCAL_LABELS_H_
