// The life of every offer of an agent.
//
//              Add             released by all, lease over, or Revoke
//   (awaited) -----> live ------------------------------------------> ending
//                                                 no pin is left: final <-'
//
// A named offer is awaited when a claim or a release has come before it.
#ifndef KVFERRY_AGENT_CORE_OFFER_BOOK_H_
#define KVFERRY_AGENT_CORE_OFFER_BOOK_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "agent/base/clock.h"
#include "agent/core/offer_names.h"
#include "agent/core/pool.h"
#include "agent/core/task.h"
#include "agent/plan/held_pages.h"

namespace kvferry::core {

inline constexpr int kMaxRanks = 4096;

struct OfferSpec {
  uint64_t serial = 0;  // Never repeats within a run of the agent.
  Key key = {};
  bool named = false;
  PoolPtr pool;
  Table table;
  int64_t first_token = 0;
  int64_t tokens = 0;
  std::string tag;
  int ready_layers = 0;
  Time made;
  Duration lease{};
  // If so, its table covers only `ready_tokens`, until a layer is ready.
  bool grows = false;
  int64_t ready_tokens = 0;
  std::string label;
};

// How much of an offer is ready. Nothing that has been ready becomes less so.
struct Growth {
  Table table;  // Of all that is ready. Null unless the offer grows.
  int64_t ready_tokens = 0;
  int ready_layers = 0;
};

// What an offer's owner learns before its end.
enum class OfferNews {
  kClaimed,    // Every pulling rank has asked for it, or released it.
  kDelivered,  // Every one has released it, after a pull that succeeded.
};

// The entries of its table that are used.
inline std::span<const int32_t> FromFirstToken(const OfferSpec& offer) {
  return {std::ranges::find_if(*offer.table,
                               [](int32_t page) { return page >= 0; }),
          offer.table->end()};
}

// Not thread-safe, and does no I/O.
class OfferBook {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    // The offer began, has more that is ready, or is no longer live.
    virtual void OnChanged(const Key& key) = 0;
    // It is no longer live, and reads of it have yet to end.
    virtual void OnPinnedAtEnd(const Key& key) = 0;
    virtual void OnNews(uint64_t serial, OfferNews news) = 0;
    // Exactly once per offer. Its pages are not read again.
    virtual void OnFinal(uint64_t serial, OfferEnd end) = 0;
  };

  struct Standing {
    Time deadline;
    uint32_t released = 0;  // Ranks.
    uint32_t ranks = 0;     // Zero until one has released.
  };

  OfferBook(const Clock& clock, OfferNames& names, Listener& listener,
            int64_t max_awaited);

  void Add(OfferSpec spec);
  // No Add follows, so no named offer is yet to come.
  void TakeNoMore() { takes_more_ = false; }
  // These do nothing to an offer that has ended.
  void Revoke(const Key& key, uint64_t serial);
  void RevokePool(uint32_t pool);
  // One that grows has its lease renewed too.
  void Grow(const Key& key, uint64_t serial, const Growth& growth);
  void Renew(const Key& key);
  // `ranks` of zero releases for all. Repeating a release changes nothing.
  absl::Status Release(const Key& key, bool named, const v1::Release& release);
  absl::Status Claim(const Key& key, bool named, uint32_t rank, uint32_t ranks);

  // Null unless the offer is live.
  const OfferSpec* Find(const Key& key) const;
  // Why Find gave null: OK for a named offer that may be yet to come.
  absl::Status WhyNotLive(const Key& key, bool named) const;

  // A pin is a read of a live offer's pages that has started and not ended.
  void Pin(const Key& key);
  void Unpin(const Key& key);

  // Ends what is due. Call it by NextDeadline.
  void Tick();
  std::optional<Time> NextDeadline() const;

  // Visits live offers, the first to expire first, while `visit` gives true.
  void ForEach(
      absl::FunctionRef<bool(const OfferSpec&, const Standing&)> visit) const;
  // Of all pools.
  int64_t pages_held() const { return pages_held_; }
  // Null for a pool that has made no offer.
  const plan::HeldPages* held(uint32_t pool) const;

  bool empty() const {
    return entries_.empty() && deadlines_.empty() && awaited_ == 0;
  }

 private:
  enum class State { kAwaited, kLive, kEnding };
  struct PoolsOffers {
    plan::HeldPages held;
    std::map<uint64_t, Key> live;  // By serial.
  };

  // The ranks of one group that have done something.
  struct Roll {
    // True if that makes it complete.
    bool Add(uint32_t rank, uint32_t of);

    std::vector<uint32_t> present;
    uint32_t ranks = 0;
    bool complete = false;
  };

  struct Entry {
    State state = State::kAwaited;
    OfferSpec spec;
    std::shared_ptr<PoolsOffers> pools;  // Its pool's.
    Time deadline;
    Roll claimed;
    Roll released;
    bool all_succeeded = true;
    int pins = 0;
    OfferEnd end = OfferEnd::kReleased;
  };

  Entry* Live(const Key& key);
  void Extend(Entry& entry, const Growth& growth);
  void SetDeadline(const Key& key, Entry& entry, Time deadline);
  void End(Key key, Entry& entry, OfferEnd end);
  void FinishIfUnpinned(const Key& key);

  const Clock& clock_;
  OfferNames& names_;
  Listener& listener_;
  const int64_t max_awaited_;
  bool takes_more_ = true;
  int64_t awaited_ = 0;
  int64_t pages_held_ = 0;
  std::map<uint32_t, std::shared_ptr<PoolsOffers>> by_pool_;
  absl::node_hash_map<Key, Entry> entries_;
  std::set<std::pair<Time, Key>> deadlines_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_OFFER_BOOK_H_
