// The prefill side's handle on pages that it has promised.
#ifndef KVFERRY_OFFER_H_
#define KVFERRY_OFFER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <functional>
#include <span>
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvferry/view.h"

namespace kvferry {
namespace api {
class OfferState;
}

enum class OfferEnd { kReleased, kExpired, kRevoked };

// "released", "expired" or "revoked".
std::string_view Name(OfferEnd end);

// Copies share one offer, which goes on when the last copy is dropped.
// Thread-safe.
class Offer {
 public:
  explicit Offer(std::shared_ptr<api::OfferState> state);

  // A secret: whoever holds it can read the pages.
  const std::string& ticket() const;

  // Unique among this process's offers and transfers.
  uint64_t id() const;

  // As they were in its options.
  const std::string& label() const;
  int64_t first_token() const;
  int64_t tokens() const;

  // Fails in the child of a fork, where the work is the parent's and never
  // ends: Done is false, and no wait says that the pages are free.
  absl::Status CheckProcess() const;

  bool Done() const;

  // Calls `callback` once Done is true: at once, or on one of the agent's
  // threads. It must not block or throw.
  void OnDone(std::function<void()> callback) const;

  // Blocks until the offer has ended and its pages are free to reuse. In the
  // child of a fork it throws std::logic_error, having no true answer.
  OfferEnd Wait() const;

  // As Wait, but gives nothing after `timeout`, and the offer goes on.
  std::optional<OfferEnd> WaitFor(absl::Duration timeout) const;

  // Ends the offer early, without blocking. Only Wait says the pages are free.
  void Revoke() const;

  // Says that the pool's lowest `layers` layers are now written. The count
  // never falls: a smaller one than before changes nothing. An offer that grows
  // must have its whole block table by then.
  absl::Status MarkReady(int layers, Stream stream = {}) const;

  // For an offer that was made with ready_tokens: all layers of the tokens
  // before `ready_tokens` are now written, and the lease starts again. `pages`
  // is the whole block table so far, in which entries that were ready cannot
  // change.
  absl::Status Extend(std::span<const int64_t> pages, int64_t ready_tokens,
                      Stream stream = {}) const;

  // Whether every pulling rank has asked for it or released it. Does not block.
  bool Claimed() const;

  // Whether it has ended, and every rank released it after a pull that
  // succeeded.
  bool Delivered() const;

  bool operator==(const Offer&) const = default;

 private:
  std::shared_ptr<api::OfferState> state_;
};

// The ticket that the pool with this issuer gives, or will give, to the offer
// of this name. It needs no agent.
absl::StatusOr<std::string> Ticket(std::string_view issuer,
                                   std::string_view name);

}  // namespace kvferry

#endif  // KVFERRY_OFFER_H_
