#include "agent/core/offer_names.h"

#include "agent/base/status.h"

namespace kvferry::core {
namespace {

constexpr size_t kUnnamedKept = 4096;

}  // namespace

absl::Status OfferNames::Claim(const Key& key) {
  const std::lock_guard lock(mutex_);
  ForgetOld();
  if (keys_.size() >= limit_ + unnamed_.size()) {
    return Exhausted("the limit of ", limit_.load(), " named offers in ",
                     kRemembered.count(), " s is reached; raise limits.names");
  }
  if (keys_.try_emplace(key).second) return absl::OkStatus();
  return absl::AlreadyExistsError(
      Cat("this pool has an offer of that name, or had one in the last ",
          kRemembered.count(), " s; use a new name for each offer"));
}

void OfferNames::Unclaim(const Key& key) {
  const std::lock_guard lock(mutex_);
  keys_.erase(key);
}

void OfferNames::End(const Key& key, bool named, OfferEnd end) {
  const std::lock_guard lock(mutex_);
  keys_[key] = end;
  if (named) {
    named_.emplace_back(clock_.Now() + kRemembered, key);
    return;
  }
  unnamed_.push_back(key);
  if (unnamed_.size() > kUnnamedKept) {
    keys_.erase(unnamed_.front());
    unnamed_.pop_front();
  }
}

std::optional<OfferEnd> OfferNames::Ended(const Key& key) {
  const std::lock_guard lock(mutex_);
  ForgetOld();
  const auto found = keys_.find(key);
  return found == keys_.end() ? std::nullopt : found->second;
}

void OfferNames::ForgetOld() {
  const Time now = clock_.Now();
  while (!named_.empty() && named_.front().first <= now) {
    keys_.erase(named_.front().second);
    named_.pop_front();
  }
}

}  // namespace kvferry::core

std::string_view kvferry::Name(OfferEnd end) {
  constexpr std::array<std::string_view, 3> kNames = {"released", "expired",
                                                      "revoked"};
  return kNames[static_cast<int>(end)];
}
