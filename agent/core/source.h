// The prefill side: answers pullers' requests and streams offered pages.
#ifndef KVFERRY_AGENT_CORE_SOURCE_H_
#define KVFERRY_AGENT_CORE_SOURCE_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "agent/core/capacity.h"
#include "agent/core/offer_book.h"
#include "agent/core/wire.h"
#include "agent/plan/walk.h"

namespace kvferry::core {

using PeerId = uint64_t;

// Per peer: pairs of pools, and Opens and Fetches under way.
inline constexpr size_t kMaxPlansPerPeer = 1024;
inline constexpr size_t kMaxReadersPerPeer = 1 << 17;

// An Open that waits for news of its offer, or a Fetch that is being sent.
struct Reader {
  PeerId peer = 0;
  uint64_t id = 0;
  Key key = {};
  bool named = false;
  uint32_t pool = 0;

  v1::Open open;
  bool early = false;  // It counts against the limit on early arrivals.
  bool granted = false;

  std::optional<plan::Walk> walk;  // Only a Fetch has one.
  bool verify = false;
  int64_t position = 0;
  int64_t limit = 0;  // The end of the layers that are ready.
  std::optional<std::list<std::shared_ptr<Reader>>::iterator>
      turn;  // Its place in its peer's turns.
  bool closed = false;
};

// One chunk to pack and send.
struct Parcel {
  // Appends the copies that put the payload at `wire`.
  void Pack(std::byte* wire, plan::Copies& out) const {
    reader->walk->Pack(header.slice, pages, wire, out);
  }

  std::shared_ptr<Reader> reader;
  const Pool* pool = nullptr;
  plan::Pages pages;
  ChunkHeader header;
  int64_t bytes = 0;  // Of payload.
};

// Not thread-safe, and does no I/O. Every index from a peer is checked here.
class Source : private OfferBook::Listener {
 public:
  // None of these may call back into the source.
  class Effects {
   public:
    virtual ~Effects() = default;
    virtual void Reply(PeerId peer, v1::Reply reply) = 0;
    // Whether the peer's link can take a chunk now.
    virtual bool Writable(PeerId peer) = 0;
    // True if the pages have been read on return. Otherwise OnPacked follows.
    virtual bool Send(const Parcel& parcel) = 0;
    virtual void OnFinal(uint64_t serial, OfferEnd end) = 0;
    // A puller has read in place, and its offer held.
    virtual void OnConfirmed(const v1::Confirm& /*confirm*/) {}
    // Whether the peer can read the pool one-sided. It may add to the grant.
    virtual bool GrantOneSided(PeerId /*peer*/, const Pool& /*pool*/,
                               const v1::Open& /*open*/, v1::Grant& /*grant*/) {
      return false;
    }
  };

  // How a peer's link takes chunks.
  struct Flow {
    int64_t chunk_bytes = plan::kMaxStepBytes;  // Of payload.
    int64_t window = 1;                         // Chunks without credit.
  };

  Source(const Clock& clock, Ledger& ledger, Effects& effects,
         int64_t max_early);

  // By source and destination pool.
  using Plans = std::map<std::pair<uint32_t, uint32_t>, plan::PlanPtr>;

  OfferBook& offers() { return offers_; }
  const OfferBook& offers() const { return offers_; }
  const std::map<uint32_t, PoolPtr>& pools() const { return pools_; }
  // Null for a peer that has not been added.
  const Plans* PlansOf(PeerId peer) const;

  void AddPool(PoolPtr pool);
  // Revokes its offers, and tells the peers that know it.
  void RemovePool(uint32_t pool);
  // Fails the pulls that wait for a named offer, now and from now on.
  void TakeNoMoreOffers();

  // Adds the peer, or changes its flow.
  void SetPeer(PeerId peer, const Flow& flow);
  void RemovePeer(PeerId peer);

  // Any request but Hello and Attach.
  void OnRequest(PeerId peer, const v1::Request& request);
  void OnPacked(const Parcel& parcel, const absl::Status& status);

  // Sends at most one chunk to each peer, whose fetches take turns, so that a
  // short one never waits behind a long one. Says whether it sent any.
  bool Pump();

  int64_t plans() const { return plans_; }
  int64_t pool_pages() const { return capacity_.pages(); }
  // Whether it holds nothing of any offer or reader.
  bool idle() const;

 private:
  struct Peer {
    Flow flow;
    uint64_t sent = 0;  // Chunks.
    uint64_t credited = 0;
    Plans plans;
    std::set<uint32_t> known_pools;
    std::map<uint64_t, std::shared_ptr<Reader>> readers;
    std::list<std::shared_ptr<Reader>> turns;
    // Plans for a part of the heads, which fetches share while they last.
    std::vector<std::weak_ptr<const plan::Plan>> shares;
  };
  // An authentic ticket's parts.
  struct Claim {
    const Pool* pool;
    Key key;
    bool named;
  };

  void OnChanged(const Key& key) override;
  void OnFinal(uint64_t serial, OfferEnd end) override;

  absl::StatusOr<Claim> Authenticate(const v1::OfferRef& ref) const;
  absl::StatusOr<const OfferSpec*> FindSerial(const Claim& claim,
                                              uint64_t serial) const;
  absl::Status OnTicketed(PeerId id, const v1::Request& request);
  absl::Status Negotiate(PeerId id, const v1::Request& request,
                         const Pool& pool);
  absl::StatusOr<plan::Walk> WalkOf(Peer& peer, const Claim& claim,
                                    const v1::Fetch& fetch) const;
  static absl::StatusOr<plan::PlanPtr> ShareOf(
      Peer& peer, const plan::PlanPtr& whole, const plan::Selection& selection);
  absl::Status AddReader(Reader reader);
  // Brings a reader up to date with its offer.
  void Update(const std::shared_ptr<Reader>& reader);
  void UpdateOpen(Reader& reader, const OfferSpec& offer);
  void Close(std::shared_ptr<Reader> reader, const absl::Status& error = {});
  void Queue(const std::shared_ptr<Reader>& reader);
  bool SendOne(PeerId id, Peer& peer);

  Effects& effects_;
  OfferBook offers_;
  const int64_t max_early_;
  int64_t early_ = 0;
  int64_t plans_ = 0;
  Capacity capacity_;
  std::map<uint32_t, PoolPtr> pools_;
  std::map<PeerId, Peer> peers_;
  std::set<PeerId> sending_;  // Peers that have turns.
  std::set<std::tuple<Key, PeerId, uint64_t>> readers_by_key_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_SOURCE_H_
