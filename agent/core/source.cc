// The source's pools and peers, and the checks on their requests.
#include "agent/core/source.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <cstring>

#include "agent/base/status.h"
#include "agent/plan/description.h"

namespace kvferry::core {
namespace {

absl::Status PoolClosed() {
  return absl::AbortedError(
      "the offer's pool has been closed; ask for a new offer");
}

absl::StatusOr<plan::TokenSet> TokensOf(const plan::Plan& plan,
                                        const v1::Fetch& fetch) {
  plan::TokenSet tokens{fetch.begin(), fetch.end(), plan.tokens};
  if (fetch.period() != 0) {
    std::vector<plan::Slice> runs;
    for (int i = 1; i < fetch.runs_size(); i += 2)
      runs.push_back({fetch.runs(i - 1), fetch.runs(i)});
    KVFERRY_ASSIGN_OR_RETURN(tokens.residues,
                             plan::Residues::From(fetch.period(), runs));
    for (const auto& pool : {plan.source, plan.destination}) {
      KVFERRY_ASSIGN_OR_RETURN(tokens.residues,
                               tokens.residues.Select(pool->tokens));
    }
  }
  if (tokens.size() == 0)
    return Invalid(
        "the fetch asks for nothing: Fetch.runs has none of its tokens");
  return tokens;
}

}  // namespace

Source::Source(const Clock& clock, OfferNames& names, Effects& effects,
               int64_t max_early)
    : clock_(clock),
      effects_(effects),
      offers_(clock, names, *this, max_early),
      triage_(clock),
      max_early_(max_early) {}

void Source::AddPool(PoolPtr pool) {
  const uint32_t id = pool->id();
  capacity_.Add(*pool);
  pools_[id] = std::move(pool);
}

void Source::RemovePool(uint32_t pool) {
  offers_.RevokePool(pool);
  if (const auto removed = pools_.extract(pool)) {
    capacity_.Remove(*removed.mapped());
  }
  for (auto& [id, peer] : peers_) {
    plans_ -= std::erase_if(
        peer.plans, [&](const auto& plan) { return plan.first.first == pool; });
    for (auto next = peer.readers.begin(); next != peer.readers.end();) {
      const std::shared_ptr<Reader> reader = (next++)->second;
      if (reader->pool == pool) Close(reader, PoolClosed());
    }
    if (peer.known_pools.erase(pool) > 0) {
      v1::Reply notice;
      notice.set_pool_closed(pool);
      effects_.Reply(id, std::move(notice));
    }
  }
}

void Source::SetPeer(PeerId peer, const Flow& flow) {
  peers_[peer].flow = flow;
}

void Source::RemovePeer(PeerId id) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  while (!peer.readers.empty()) Close(peer.readers.begin()->second);
  plans_ -= peer.plans.size();
  sending_.erase(id);
  peers_.erase(found);
}

void Source::OnRequest(PeerId id, const v1::Request& request) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  absl::Status status;
  switch (request.body_case()) {
    case v1::Request::kCredit:
      return OnCredit(id, peer, request.credit());
    case v1::Request::kStop:
      if (const auto reader = peer.readers.find(request.id());
          reader != peer.readers.end()) {
        Close(reader->second);
      }
      return;
    case v1::Request::kForget:
      plans_ -= std::erase_if(peer.plans, [&](const auto& plan) {
        return plan.first.second == request.forget();
      });
      return;
    case v1::Request::kNegotiate:
    case v1::Request::kOpen:
    case v1::Request::kFetch:
      // These send their own answers.
      status = OnTicketed(id, request);
      if (status.ok()) return;
      break;
    case v1::Request::kConfirm:
    case v1::Request::kClaim:
    case v1::Request::kRelease:
    case v1::Request::kRenew:
      status = OnTicketed(id, request);
      break;
    case v1::Request::kPing:
      break;
    default:
      status = absl::UnimplementedError(
          "the source does not know this request; upgrade its kvferry");
  }
  effects_.Reply(id, ReplyOf(request.id(), status));
}

absl::StatusOr<Source::Claim> Source::Authenticate(
    const v1::OfferRef& ref) const {
  const auto pool = pools_.find(ref.pool());
  if (pool == pools_.end()) return PoolClosed();
  Claim claim{pool->second.get(), {}, ref.named()};
  if (ref.key().size() == sizeof(Key) && ref.proof().size() == sizeof(Proof)) {
    std::memcpy(claim.key.data(), ref.key().data(), sizeof(Key));
    const Proof proof = claim.pool->issuer.Prove(claim.key, claim.named);
    if (CRYPTO_memcmp(proof.data(), ref.proof().data(), sizeof proof) == 0) {
      return claim;
    }
  }
  return absl::PermissionDeniedError("this agent did not issue the ticket");
}

absl::StatusOr<const OfferSpec*> Source::FindSerial(const Claim& claim,
                                                    uint64_t serial) const {
  const OfferSpec* offer = offers_.Find(claim.key);
  if (offer != nullptr && offer->serial == serial &&
      offer->pool.get() == claim.pool) {
    return offer;
  }
  KVFERRY_RETURN_IF_ERROR(offers_.WhyNotLive(claim.key, claim.named));
  return absl::AbortedError(
      "the offer with this serial has ended; ask for a new one");
}

absl::Status Source::OnTicketed(PeerId id, const v1::Request& request) {
  KVFERRY_ASSIGN_OR_RETURN(const Claim claim, Authenticate(request.offer()));
  Reader reader{.peer = id,
                .id = request.id(),
                .key = claim.key,
                .named = claim.named,
                .pool = claim.pool->id()};
  switch (request.body_case()) {
    case v1::Request::kNegotiate:
      return Negotiate(id, request, *claim.pool);
    case v1::Request::kOpen:
      reader.open = request.open();
      return AddReader(std::move(reader));
    case v1::Request::kFetch:
      return AddFetch(std::move(reader), claim, request.fetch());
    case v1::Request::kConfirm:
      KVFERRY_RETURN_IF_ERROR(
          FindSerial(claim, request.confirm().serial()).status());
      effects_.OnConfirmed(request.confirm());
      return absl::OkStatus();
    case v1::Request::kRelease:
      return offers_.Release(claim.key, claim.named, request.release());
    case v1::Request::kClaim:
      return offers_.Claim(claim.key, claim.named, request.claim().rank(),
                           request.claim().ranks());
    default:
      offers_.Renew(claim.key);
      return absl::OkStatus();
  }
}

absl::Status Source::Negotiate(PeerId id, const v1::Request& request,
                               const Pool& pool) {
  Peer& peer = peers_.at(id);
  v1::Reply reply = ReplyOf(request.id(), absl::OkStatus());
  v1::Negotiated& answer = *reply.mutable_negotiated();
  if (request.negotiate().has_destination()) {
    if (peer.plans.size() >= kMaxPlansPerPeer) {
      return Exhausted("the limit of ", kMaxPlansPerPeer,
                       " pairs of pools per peer is reached");
    }
    KVFERRY_ASSIGN_OR_RETURN(
        auto destination,
        plan::ReadDescription(request.negotiate().destination()));
    auto plan = plan::MakePlan(pool.geometry, std::move(destination));
    if (plan.ok()) {
      answer.set_plan_digest((*plan)->digest);
      const std::pair pools(pool.id(), request.negotiate().destination_id());
      plans_ += peer.plans.insert_or_assign(pools, *std::move(plan)).second;
    }
  }
  *answer.mutable_source() = pool.description;
  peer.known_pools.insert(pool.id());
  effects_.Reply(id, std::move(reply));
  return absl::OkStatus();
}

// The ranks of one request share a place, and so take turns, as they do when
// each is a peer of its own. None is of use before the others, and they read
// the same pages at about the same time.
uint64_t Source::OrderOf(const Reader& fetch, uint32_t destination) {
  Peer& peer = peers_.at(fetch.peer);
  const auto leader = peer.readers.find(peer.leader.id);
  if (leader != peer.readers.end() && leader->second->fetch &&
      leader->second->key == fetch.key &&
      peer.leader.destination != destination)
    return leader->second->urgency.order;
  peer.leader = {fetch.id, destination};
  return ++fetches_;
}

absl::Status Source::AddFetch(Reader reader, const Claim& claim,
                              const v1::Fetch& fetch) {
  constexpr uint64_t kLongestWait = uint64_t{1} << 48;  // Years.
  KVFERRY_ASSIGN_OR_RETURN(const OfferSpec* offer,
                           FindSerial(claim, fetch.serial()));
  reader.chunk = {reader.peer,
                  reader.key,
                  {reader.id},
                  fetch.verify(),
                  {offer->pool, offer->table}};
  if (!fetch.table()) {
    KVFERRY_ASSIGN_OR_RETURN(auto plan,
                             PlanOf(peers_.at(reader.peer), *offer, fetch));
    KVFERRY_ASSIGN_OR_RETURN(plan::TokenSet tokens, TokensOf(*plan, fetch));
    reader.chunk.task.walk =
        std::make_shared<plan::Walk>(std::move(plan), std::move(tokens));
    reader.walk = reader.chunk.task.walk.get();
    reader.end = reader.walk->size();
    reader.outlet = effects_.OutletFor(reader.peer, *offer->pool, fetch);
  } else {
    const plan::Slice entries =
        offer->pool->geometry->EntriesFor(offer->first_token, offer->tokens);
    reader.end = entries.to - entries.from;
    if (reader.end == 0) return Invalid("the fetch asks for nothing");
  }
  reader.fetch = true;
  reader.urgency.order = OrderOf(reader, fetch.destination_id());
  if (const uint64_t left = fetch.microseconds_left();
      left > 0 && left < kLongestWait) {
    reader.urgency.deadline = clock_.Now() + std::chrono::microseconds(left);
  }
  return AddReader(std::move(reader));
}

absl::StatusOr<plan::PlanPtr> Source::PlanOf(Peer& peer, const OfferSpec& offer,
                                             const v1::Fetch& fetch) {
  const auto found =
      peer.plans.find({offer.pool->id(), fetch.destination_id()});
  if (found == peer.plans.end()) {
    return Refused(
        "Fetch.destination_id ", fetch.destination_id(),
        " has no plan: it was not negotiated, or the pools do not match");
  }
  if (fetch.begin() < offer.first_token || fetch.begin() >= fetch.end() ||
      fetch.end() > offer.tokens) {
    return Refused("tokens ", fetch.begin(), " to ", fetch.end(),
                   " are not within the offer");
  }
  plan::PlanPtr plan = found->second;
  if (fetch.selection_size() > 0) {
    plan::Selection selection;
    for (const v1::Fetch::Heads& heads : fetch.selection()) {
      if (heads.first() < 0 || heads.first() > plan::kMaxHeads ||
          heads.count() < 0 || heads.count() > plan::kMaxHeads) {
        return Invalid("Fetch.selection has heads that are impossible");
      }
      selection.push_back({heads.first(), heads.count()});
    }
    KVFERRY_ASSIGN_OR_RETURN(plan, ShareOf(peer, plan, selection));
  }
  if (plan->steps.empty())
    return Invalid("the fetch asks for nothing: Fetch.selection has no heads");
  return plan;
}

const Source::Plans* Source::PlansOf(PeerId peer) const {
  const auto found = peers_.find(peer);
  return found == peers_.end() ? nullptr : &found->second.plans;
}

bool Source::idle() const {
  return offers_.empty() && early_ == 0 && readers_by_key_.empty() &&
         std::all_of(peers_.begin(), peers_.end(), [](const auto& peer) {
           return peer.second.readers.empty() && !HasWork(peer.second);
         });
}

const char* Source::BrokenInvariant() const {
  int64_t plans = 0;
  int64_t early = 0;
  size_t readers = 0;
  for (const auto& [id, peer] : peers_) {
    plans += peer.plans.size();
    readers += peer.readers.size();
    if (peer.unpaid.size() > peer.flow.window)
      return "chunks stay in the window";
    if (HasWork(peer) && !sending_.contains(id))
      return "queued work gets its turn";
    for (const auto& [number, reader] : peer.readers) {
      early += reader->early;
      if (reader->place.has_value() != (reader->position < reader->limit))
        return "a fetch is queued while it has bytes ready";
      if (!reader->early && offers_.Find(reader->key) == nullptr)
        return "only a live offer is read";
    }
  }
  return plans == plans_ && early == early_ && readers == readers_by_key_.size()
             ? nullptr
             : "the source's counts are right";
}

void Source::Tick() {
  offers_.Tick();
  triage_.Review();
}

std::optional<Time> Source::NextDeadline() const {
  const std::optional<Time> lease = offers_.NextDeadline();
  const std::optional<Time> review = triage_.NextReview();
  return lease && review ? std::min(lease, review) : lease ? lease : review;
}

absl::StatusOr<plan::PlanPtr> Source::ShareOf(
    Peer& peer, const plan::PlanPtr& whole, const plan::Selection& selection) {
  std::erase_if(peer.shares, [](const auto& share) { return share.expired(); });
  for (const auto& weak : peer.shares) {
    plan::PlanPtr share = weak.lock();
    if (share->source == whole->source &&
        share->destination == whole->destination &&
        share->selection == selection) {
      return share;
    }
  }
  if (peer.shares.size() >= kMaxPlansPerPeer) {
    return Exhausted("the limit of ", kMaxPlansPerPeer,
                     " different shares of heads per peer is reached");
  }
  auto share = plan::Restrict(whole, selection);
  if (share.ok()) peer.shares.push_back(*share);
  return share;
}

void Source::OnFinal(uint64_t serial, OfferEnd end) {
  effects_.OnFinal(serial, end);
}

}  // namespace kvferry::core
