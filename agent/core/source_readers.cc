// The source's readers: keeps them up to date with their offers, and gives
// their chunks turns.
#include <algorithm>
#include <vector>

#include "agent/base/status.h"
#include "agent/core/source.h"

namespace kvferry::core {

absl::Status Source::AddReader(Reader reader) {
  Peer& peer = peers_.at(reader.peer);
  if (peer.readers.contains(reader.id)) return absl::OkStatus();
  if (peer.readers.size() >= kMaxReadersPerPeer) {
    return Exhausted("the limit of ", kMaxReadersPerPeer,
                     " reads under way per peer is reached");
  }
  if (offers_.Find(reader.key) == nullptr) {
    KVFERRY_RETURN_IF_ERROR(offers_.WhyNotLive(reader.key, reader.named));
    if (early_ >= max_early_) {
      return Exhausted("the limit of ", max_early_,
                       " pulls that wait for their offers is reached");
    }
    ++early_;
    reader.early = true;
  }
  readers_by_key_.emplace(reader.key, reader.peer, reader.id);
  const auto shared = std::make_shared<Reader>(std::move(reader));
  peer.readers[shared->id] = shared;
  Update(shared);
  return absl::OkStatus();
}

void Source::TakeNoMoreOffers() {
  offers_.TakeNoMore();
  std::vector<std::shared_ptr<Reader>> early;
  for (const auto& [id, peer] : peers_) {
    for (const auto& [number, reader] : peer.readers) {
      if (reader->early) early.push_back(reader);
    }
  }
  for (const auto& reader : early) Update(reader);
}

void Source::OnChanged(const Key& key) {
  std::vector<std::shared_ptr<Reader>> readers;
  for (auto next = readers_by_key_.lower_bound({key, 0, 0});
       next != readers_by_key_.end() && std::get<Key>(*next) == key; ++next) {
    readers.push_back(
        peers_.at(std::get<1>(*next)).readers.at(std::get<2>(*next)));
  }
  for (const auto& reader : readers) Update(reader);
}

void Source::Update(const std::shared_ptr<Reader>& reader) {
  const OfferSpec* offer = offers_.Find(reader->key);
  if (offer == nullptr) {
    const absl::Status why = offers_.WhyNotLive(reader->key, reader->named);
    if (!why.ok()) Close(reader, why);
  } else if (offer->pool->id() != reader->pool) {
    Close(reader, absl::PermissionDeniedError("the ticket is another pool's"));
  } else if (reader->walk) {
    reader->limit = reader->walk->EndOfSourceLayers(offer->ready_layers);
    Queue(reader);
  } else {
    UpdateOpen(*reader, *offer);
    if (offer->ready_layers == offer->pool->geometry->layers.size()) {
      Close(reader);
    }
  }
}

void Source::UpdateOpen(Reader& reader, const OfferSpec& offer) {
  early_ -= std::exchange(reader.early, false);
  v1::Reply reply = ReplyOf(reader.id, absl::OkStatus());
  if (std::exchange(reader.granted, true)) {
    reply.set_ready_layers(offer.ready_layers);
    return effects_.Reply(reader.peer, std::move(reply));
  }
  v1::Grant& grant = *reply.mutable_grant();
  grant.set_serial(offer.serial);
  grant.set_first_token(offer.first_token);
  grant.set_tokens(offer.tokens);
  grant.set_tag(offer.tag);
  grant.set_ready_layers(offer.ready_layers);
  const Pool& pool = *offer.pool;
  const bool mapped = reader.open.in_place() && pool.memory.regions_size() > 0;
  if (mapped ||
      (reader.open.one_sided() &&
       effects_.GrantOneSided(reader.peer, pool, reader.open, grant))) {
    grant.set_in_place(true);
    const auto first = std::find_if(offer.table.begin(), offer.table.end(),
                                    [](int32_t page) { return page >= 0; });
    grant.mutable_pages()->Add(first, offer.table.end());
    if (mapped && reader.open.describe_memory())
      *grant.mutable_memory() = pool.memory;
  }
  effects_.Reply(reader.peer, std::move(reply));
}

// The caller's pointer may be one of those that are erased here.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Source::Close(std::shared_ptr<Reader> reader, const absl::Status& error) {
  if (std::exchange(reader->closed, true)) return;
  early_ -= std::exchange(reader->early, false);
  readers_by_key_.erase({reader->key, reader->peer, reader->id});
  Peer& peer = peers_.at(reader->peer);
  peer.readers.erase(reader->id);
  if (reader->turn)
    peer.turns.erase(*std::exchange(reader->turn, std::nullopt));
  if (!error.ok()) effects_.Reply(reader->peer, ReplyOf(reader->id, error));
}

void Source::Queue(const std::shared_ptr<Reader>& reader) {
  if (reader->turn || reader->position >= reader->limit) return;
  auto& turns = peers_.at(reader->peer).turns;
  reader->turn = turns.insert(turns.end(), reader);
  sending_.insert(reader->peer);
}

bool Source::Pump() {
  bool sent = false;
  for (auto next = sending_.begin(); next != sending_.end();) {
    Peer& peer = peers_.at(*next);
    sent |= SendOne(*next, peer);
    next = peer.turns.empty() ? sending_.erase(next) : std::next(next);
  }
  return sent;
}

bool Source::SendOne(PeerId id, Peer& peer) {
  if (peer.turns.empty() || peer.sent - peer.credited >= peer.flow.window ||
      !effects_.Writable(id)) {
    return false;
  }
  const std::shared_ptr<Reader> reader = std::move(peer.turns.front());
  peer.turns.pop_front();
  reader->turn.reset();
  // A reader is closed when its offer stops being live.
  const OfferSpec& offer = *offers_.Find(reader->key);
  const plan::Slice slice =
      reader->walk->Cut(reader->position, reader->limit, peer.flow.chunk_bytes);
  reader->position = slice.to;
  ++peer.sent;
  const Parcel parcel{.reader = reader,
                      .pool = offer.pool.get(),
                      .pages = {offer.pool->regions, offer.table.data()},
                      .header = {reader->id, slice},
                      .bytes = reader->walk->Bytes(slice)};
  if (!effects_.Send(parcel)) offers_.Pin(reader->key);
  if (reader->position == reader->walk->size()) {
    Close(reader);
  } else {
    Queue(reader);
  }
  return true;
}

void Source::OnPacked(const Parcel& parcel, const absl::Status& status) {
  const auto peer = peers_.find(parcel.reader->peer);
  if (!status.ok() && peer != peers_.end()) {
    // The chunk never left, so no credit will come for it.
    peer->second.sent = std::max(peer->second.sent - 1, peer->second.credited);
    Close(parcel.reader);
    effects_.Reply(peer->first, ReplyOf(parcel.reader->id, status));
  }
  offers_.Unpin(parcel.reader->key);
}

}  // namespace kvferry::core
