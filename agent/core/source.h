// The prefill side: answers pullers' requests and streams offered pages.
#ifndef KVFERRY_AGENT_CORE_SOURCE_H_
#define KVFERRY_AGENT_CORE_SOURCE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "agent/core/capacity.h"
#include "agent/core/offer_book.h"
#include "agent/core/triage.h"
#include "agent/core/wire.h"
#include "agent/plan/walk.h"

namespace kvferry::core {

using PeerId = uint64_t;

// Per peer: pairs of pools, and Opens and Fetches under way.
inline constexpr size_t kMaxPlansPerPeer = 1024;
inline constexpr size_t kMaxReadersPerPeer = 1 << 17;

class Outlet;

// One chunk to pack and send.
struct OutgoingChunk {
  PeerId peer = 0;
  Key key = {};  // Of its offer.
  ChunkHeader header;
  bool verify = false;
  Task task;
  Outlet* outlet = nullptr;  // Null where it goes on the link.
};

// A way for one peer's chunks to leave beside its link, with flow control of
// its own.
class Outlet {
 public:
  static constexpr int64_t kWait = 0;
  static constexpr int64_t kUseLink = -1;

  virtual ~Outlet() = default;
  // The most bytes of a chunk that it would take now, or one of the above.
  virtual int64_t Room() = 0;
  // Source::OnPacked follows.
  virtual void Send(const OutgoingChunk& chunk) = 0;
  // Chunks of this offer that wait for the peer read no more, and end with
  // `why`.
  virtual void Recall(const Key& /*key*/, const absl::Status& /*why*/) {}
};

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
  int told_layers = 0;
  int64_t told_tokens = 0;

  bool fetch = false;
  const plan::Walk* walk =
      nullptr;  // The chunk's. Null for a Fetch of the table.
  // The latest. Reusing it spares each chunk the counting of three references.
  OutgoingChunk chunk;
  Outlet* outlet = nullptr;
  int64_t position = 0;
  int64_t limit = 0;  // The end of what is ready.
  int64_t end = 0;
  Urgency urgency;
  std::optional<std::pair<uint64_t, uint64_t>> place;  // In its peer's queue.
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
    virtual bool Send(const OutgoingChunk& chunk) = 0;
    // The same for a part of a block table, which is there already.
    virtual void SendTable(const OutgoingChunk& chunk,
                           std::span<const int32_t> entries) = 0;
    virtual void OnNews(uint64_t /*serial*/, OfferNews /*news*/) {}
    virtual void OnFinal(uint64_t serial, OfferEnd end) = 0;
    // A puller has read in place, and its offer held.
    virtual void OnConfirmed(const v1::Confirm& /*confirm*/) {}
    virtual bool MayMap(PeerId /*peer*/, const Pool& /*pool*/) { return true; }
    // Adds to a grant the other ways that the Open asks about. True if the peer
    // can read the pool by gets.
    virtual bool AddWays(PeerId /*peer*/, const Pool& /*pool*/,
                         const v1::Open& /*open*/, bool /*mapped*/,
                         v1::Grant& /*grant*/) {
      return false;
    }
    // Null for the link. It lives as long as the peer.
    virtual Outlet* OutletFor(PeerId /*peer*/, const Pool& /*pool*/,
                              const v1::Fetch& /*fetch*/) {
      return nullptr;
    }
  };

  // How a peer's link takes chunks.
  struct Flow {
    int64_t chunk_bytes = plan::kMaxStepBytes;  // Of payload.
    int64_t window = 1;                         // Chunks without credit.
    // A longer block table is not put in a grant, which needs no credit.
    int64_t granted_entries = 128;
  };

  Source(const Clock& clock, OfferNames& names, Effects& effects,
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
  void OnPacked(const OutgoingChunk& chunk, const absl::Status& status);

  // The peer has taken bytes from an outlet.
  void OnDelivered(PeerId peer, int64_t bytes) {
    triage_.OnArrived(peer, bytes);
  }

  // Sends at most one chunk on each link and outlet. Says whether it sent any.
  bool Pump();

  // Does what is due. Call it by NextDeadline.
  void Tick();
  std::optional<Time> NextDeadline() const;

  int64_t plans() const { return plans_; }
  int64_t pool_pages() const { return capacity_.pages(); }
  // Whether it holds nothing of any offer or reader.
  bool idle() const;
  // The first of its invariants that does not hold, or null.
  const char* BrokenInvariant() const;

 private:
  struct Peer {
    Flow flow;
    uint64_t credited = 0;       // Chunks.
    std::deque<int64_t> unpaid;  // The bytes of each that has been sent since.
    Plans plans;
    std::set<uint32_t> known_pools;
    std::map<uint64_t, std::shared_ptr<Reader>> readers;
    std::map<Outlet*, WorkQueue<Reader*>> queues;
    // Plans for a part of the heads, which fetches share while they last.
    std::vector<std::weak_ptr<const plan::Plan>> shares;
    // The latest fetch that took a new place in the order of work.
    struct {
      uint64_t id = 0;
      uint32_t destination = 0;
    } leader;
  };
  // An authentic ticket's parts.
  struct Claim {
    const Pool* pool;
    Key key;
    bool named;
  };

  uint64_t OrderOf(const Reader& fetch, uint32_t destination);
  void OnChanged(const Key& key) override;
  void OnPinnedAtEnd(const Key& key) override;
  void OnNews(uint64_t serial, OfferNews news) override {
    effects_.OnNews(serial, news);
  }
  void OnFinal(uint64_t serial, OfferEnd end) override;

  absl::StatusOr<Claim> Authenticate(const v1::OfferRef& ref) const;
  absl::StatusOr<const OfferSpec*> FindSerial(const Claim& claim,
                                              uint64_t serial) const;
  absl::Status OnTicketed(PeerId id, const v1::Request& request);
  absl::Status Negotiate(PeerId id, const v1::Request& request,
                         const Pool& pool);
  absl::Status AddFetch(Reader reader, const Claim& claim,
                        const v1::Fetch& fetch);
  static absl::StatusOr<plan::PlanPtr> PlanOf(Peer& peer,
                                              const OfferSpec& offer,
                                              const v1::Fetch& fetch);
  static absl::StatusOr<plan::PlanPtr> ShareOf(
      Peer& peer, const plan::PlanPtr& whole, const plan::Selection& selection);
  absl::Status AddReader(Reader reader);
  // Brings a reader up to date with its offer.
  void Update(const std::shared_ptr<Reader>& reader);
  void UpdateOpen(Reader& reader, const OfferSpec& offer);
  void Close(std::shared_ptr<Reader> reader, const absl::Status& error = {});
  void Queue(Reader* reader);
  bool SendOne(PeerId id, Peer& peer, Outlet* outlet,
               WorkQueue<Reader*>& queue);
  static bool HasWork(const Peer& peer);
  void OnCredit(PeerId id, Peer& peer, uint64_t credit);

  const Clock& clock_;
  Effects& effects_;
  OfferBook offers_;
  Triage triage_;
  uint64_t fetches_ = 0;
  const int64_t max_early_;
  int64_t early_ = 0;
  int64_t plans_ = 0;
  Capacity capacity_;
  std::map<uint32_t, PoolPtr> pools_;
  std::map<PeerId, Peer> peers_;
  std::set<PeerId> sending_;  // Peers that have work queued.
  std::set<std::tuple<Key, PeerId, uint64_t>> readers_by_key_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_SOURCE_H_
