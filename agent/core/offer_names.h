// Which names are taken, and how past offers ended.
#ifndef KVFERRY_AGENT_CORE_OFFER_NAMES_H_
#define KVFERRY_AGENT_CORE_OFFER_NAMES_H_

#include <chrono>
#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include <atomic>
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "agent/base/clock.h"
#include "agent/core/ticket.h"
#include "kvferry/agent.h"
#include "kvferry/offer.h"

namespace kvferry::core {

// How long an ended name, or a release that came before its offer, is kept.
inline constexpr std::chrono::seconds kRemembered{120};

// Thread-safe, so that Pool::Offer can refuse a name without waiting for the
// agent's thread.
class OfferNames {
 public:
  explicit OfferNames(const Clock& clock, size_t limit = Limits().names)
      : clock_(clock), limit_(limit) {}

  void SetLimit(size_t limit) { limit_ = limit; }

  // Takes a named offer's key, until kRemembered after its end.
  absl::Status Claim(const Key& key);
  // For an offer that was not made after all.
  void Unclaim(const Key& key);

  void End(const Key& key, bool named, OfferEnd end);

  // Unnamed offers are kept only to explain an error, so only the latest are.
  std::optional<OfferEnd> Ended(const Key& key);

 private:
  void ForgetOld();

  const Clock& clock_;
  std::atomic<size_t> limit_;
  std::mutex mutex_;
  absl::flat_hash_map<Key, std::optional<OfferEnd>> keys_;
  std::deque<std::pair<Time, Key>> named_;  // Ended, oldest first.
  std::deque<Key> unnamed_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_OFFER_NAMES_H_
