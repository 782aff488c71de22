#include "agent/core/offer_book.h"

#include <algorithm>

#include "agent/base/status.h"

namespace kvferry::core {
namespace {

absl::Status EndedAs(std::optional<OfferEnd> end) {
  if (!end) return absl::AbortedError("the offer has ended; ask for a new one");
  switch (*end) {
    case OfferEnd::kReleased:
      return absl::AbortedError(
          "the offer was already released; pass keep=True to read one twice");
    case OfferEnd::kExpired:
      return absl::AbortedError(
          "the offer's lease expired; renew it, or ask for a longer one");
    case OfferEnd::kRevoked:
      break;
  }
  return absl::AbortedError("the offer was revoked; ask for a new one");
}

}  // namespace

OfferBook::OfferBook(const Clock& clock, OfferNames& names, Listener& listener,
                     int64_t max_awaited)
    : clock_(clock),
      names_(names),
      listener_(listener),
      max_awaited_(max_awaited) {}

void OfferBook::Add(OfferSpec spec) {
  const Key key = spec.key;
  const auto [found, added] = entries_.try_emplace(key);
  if (!added) --awaited_;
  Entry& entry = found->second;
  entry.state = State::kLive;
  entry.spec = std::move(spec);
  std::shared_ptr<PoolsOffers>& pools = by_pool_[entry.spec.pool->id()];
  if (pools == nullptr) pools = std::make_shared<PoolsOffers>();
  entry.pools = pools;
  pools->live[entry.spec.serial] = key;
  pages_held_ += pools->held.Count(*entry.spec.table, 1);
  SetDeadline(key, entry, entry.spec.made + entry.spec.lease);
  Extend(entry, {});
  if (entry.claimed.complete)
    listener_.OnNews(entry.spec.serial, OfferNews::kClaimed);
  if (entry.released.complete) {
    End(key, entry, OfferEnd::kReleased);
  } else {
    listener_.OnChanged(key);
  }
}

void OfferBook::Revoke(const Key& key, uint64_t serial) {
  Entry* entry = Live(key);
  if (entry != nullptr && entry->spec.serial == serial) {
    End(key, *entry, OfferEnd::kRevoked);
  }
}

void OfferBook::RevokePool(uint32_t pool) {
  const auto pools = by_pool_.extract(pool);
  if (!pools) return;
  for (const auto& [serial, key] : std::map(pools.mapped()->live))
    Revoke(key, serial);
}

void OfferBook::Grow(const Key& key, uint64_t serial, const Growth& growth) {
  Entry* entry = Live(key);
  if (entry == nullptr || entry->spec.serial != serial) return;
  if (entry->spec.grows) Renew(key);
  Extend(*entry, growth);
  listener_.OnChanged(key);
}

void OfferBook::Extend(Entry& entry, const Growth& growth) {
  OfferSpec& spec = entry.spec;
  if (growth.table != nullptr && growth.table->size() > spec.table->size()) {
    pages_held_ += entry.pools->held.Count(*growth.table, 1);
    pages_held_ += entry.pools->held.Count(*spec.table, -1);
    spec.table = growth.table;
  }
  spec.ready_tokens = std::max(spec.ready_tokens, growth.ready_tokens);
  spec.ready_layers = spec.grows && spec.ready_tokens >= spec.tokens
                          ? static_cast<int>(spec.pool->geometry->layers.size())
                          : std::max(spec.ready_layers, growth.ready_layers);
}

void OfferBook::Renew(const Key& key) {
  Entry* entry = Live(key);
  const Time now = clock_.Now();
  if (entry != nullptr && entry->deadline > now) {
    SetDeadline(key, *entry, now + entry->spec.lease);
  }
}

bool OfferBook::Roll::Add(uint32_t rank, uint32_t of) {
  // Ranks of two differently sized groups must not add up to one whole.
  if (std::exchange(ranks, of) != of) present.clear();
  if (std::ranges::count(present, rank) == 0) present.push_back(rank);
  return present.size() >= ranks && !std::exchange(complete, true);
}

absl::Status OfferBook::Claim(const Key& key, bool named, uint32_t rank,
                              uint32_t ranks) {
  if (ranks > kMaxRanks || (ranks != 0 && rank >= ranks)) {
    return Invalid("a request names rank ", rank, " of ", ranks);
  }
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    if (!WhyNotLive(key, named).ok()) return absl::OkStatus();
    if (awaited_ >= max_awaited_) {
      return Exhausted("the limit of ", max_awaited_,
                       " releases that came before their offers is reached");
    }
    ++awaited_;
    found = entries_.try_emplace(key).first;
    SetDeadline(key, found->second, clock_.Now() + kRemembered);
  }
  Entry& entry = found->second;
  if (entry.claimed.Add(rank, ranks) && entry.state != State::kAwaited) {
    listener_.OnNews(entry.spec.serial, OfferNews::kClaimed);
  }
  return absl::OkStatus();
}

absl::Status OfferBook::Release(const Key& key, bool named,
                                const v1::Release& release) {
  KVFERRY_RETURN_IF_ERROR(Claim(key, named, release.rank(), release.ranks()));
  const auto found = entries_.find(key);
  if (found == entries_.end()) return absl::OkStatus();
  Entry& entry = found->second;
  entry.all_succeeded &= release.succeeded();
  if (entry.released.Add(release.rank(), release.ranks()) &&
      entry.state == State::kLive) {
    End(key, entry, OfferEnd::kReleased);
  }
  return absl::OkStatus();
}

const OfferSpec* OfferBook::Find(const Key& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second.state == State::kLive
             ? &found->second.spec
             : nullptr;
}

absl::Status OfferBook::WhyNotLive(const Key& key, bool named) const {
  if (const auto found = entries_.find(key); found != entries_.end()) {
    if (found->second.state == State::kEnding)
      return EndedAs(found->second.end);
  } else if (const auto end = names_.Ended(key); end || !named) {
    return EndedAs(end);
  }
  return takes_more_ ? absl::OkStatus()
                     : absl::AbortedError(
                           "the agent is draining, so this offer "
                           "will not be made; ask another");
}

void OfferBook::Pin(const Key& key) { ++entries_.at(key).pins; }

void OfferBook::Unpin(const Key& key) {
  --entries_.at(key).pins;
  FinishIfUnpinned(key);
}

void OfferBook::Tick() {
  const Time now = clock_.Now();
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const Key key = deadlines_.begin()->second;
    if (Entry* entry = Live(key)) {
      End(key, *entry, OfferEnd::kExpired);
    } else {
      deadlines_.erase(deadlines_.begin());
      entries_.erase(key);
      --awaited_;
    }
  }
}

std::optional<Time> OfferBook::NextDeadline() const {
  if (deadlines_.empty()) return std::nullopt;
  return deadlines_.begin()->first;
}

void OfferBook::ForEach(
    absl::FunctionRef<bool(const OfferSpec&, const Standing&)> visit) const {
  for (const auto& [deadline, key] : deadlines_) {
    const Entry& entry = entries_.at(key);
    const uint32_t released = entry.released.present.size();
    if (entry.state == State::kLive &&
        !visit(entry.spec, {deadline, released, entry.released.ranks})) {
      return;
    }
  }
}

const plan::HeldPages* OfferBook::held(uint32_t pool) const {
  const auto found = by_pool_.find(pool);
  return found == by_pool_.end() ? nullptr : &found->second->held;
}

OfferBook::Entry* OfferBook::Live(const Key& key) {
  return Find(key) == nullptr ? nullptr : &entries_.at(key);
}

void OfferBook::SetDeadline(const Key& key, Entry& entry, Time deadline) {
  deadlines_.erase({entry.deadline, key});
  entry.deadline = deadline;
  deadlines_.emplace(deadline, key);
}

void OfferBook::End(Key key, Entry& entry, OfferEnd end) {
  deadlines_.erase({entry.deadline, key});
  entry.pools->live.erase(entry.spec.serial);
  entry.state = State::kEnding;
  entry.end = end;
  if (end == OfferEnd::kReleased && entry.all_succeeded)
    listener_.OnNews(entry.spec.serial, OfferNews::kDelivered);
  listener_.OnChanged(key);
  if (entry.pins > 0) listener_.OnPinnedAtEnd(key);
  FinishIfUnpinned(key);
}

void OfferBook::FinishIfUnpinned(const Key& key) {
  const auto found = entries_.find(key);
  const Entry& entry = found->second;
  if (entry.state != State::kEnding || entry.pins > 0) return;
  const uint64_t serial = entry.spec.serial;
  const OfferEnd end = entry.end;
  pages_held_ += entry.pools->held.Count(*entry.spec.table, -1);
  names_.End(key, entry.spec.named, end);
  entries_.erase(found);
  listener_.OnFinal(serial, end);
}

}  // namespace kvferry::core
