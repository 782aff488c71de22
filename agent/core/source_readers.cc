// The source's readers: keeps them up to date with their offers, and sends
// their chunks in the order of work.
#include <algorithm>
#include <vector>

#include "agent/base/status.h"
#include "agent/core/source.h"

namespace kvferry::core {

namespace {

constexpr int64_t kEntryBytes = sizeof(int32_t);
constexpr int64_t kLeastChunks = 8;

int64_t BytesOf(const Reader& fetch, const plan::Slice& slice) {
  return fetch.walk != nullptr ? fetch.walk->Bytes(slice)
                               : (slice.to - slice.from) * kEntryBytes;
}

}  // namespace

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

void Source::OnPinnedAtEnd(const Key& key) {
  for (const auto& [id, peer] : peers_) {
    for (const auto& [outlet, queue] : peer.queues) {
      if (outlet != nullptr)
        outlet->Recall(key, offers_.WhyNotLive(key, /*named=*/false));
    }
  }
}

void Source::Update(const std::shared_ptr<Reader>& reader) {
  const OfferSpec* offer = offers_.Find(reader->key);
  if (offer == nullptr) {
    const absl::Status why = offers_.WhyNotLive(reader->key, reader->named);
    if (!why.ok()) Close(reader, why);
  } else if (offer->pool->id() != reader->pool) {
    Close(reader, absl::PermissionDeniedError("the ticket is another pool's"));
  } else if (reader->fetch) {
    if (reader->position == reader->limit)
      reader->urgency.started = clock_.Now();
    reader->chunk.task.table = offer->table;
    reader->limit =
        reader->walk != nullptr
            ? reader->walk->EndOfReady(offer->ready_tokens, offer->ready_layers)
            : std::ssize(FromFirstToken(*offer));
    Queue(reader.get());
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
  const bool more_layers =
      std::exchange(reader.told_layers, offer.ready_layers) <
      offer.ready_layers;
  const bool more_tokens =
      std::exchange(reader.told_tokens, offer.ready_tokens) <
      offer.ready_tokens;
  if (std::exchange(reader.granted, true)) {
    reply.set_ready_tokens(offer.ready_tokens);
    if (more_tokens) effects_.Reply(reader.peer, reply);
    reply.set_ready_layers(offer.ready_layers);
    if (more_layers) effects_.Reply(reader.peer, std::move(reply));
    return;
  }
  if (const v1::Rank& rank = reader.open.rank(); rank.ranks() > 0) {
    offers_.Claim(reader.key, reader.named, rank.rank(), rank.ranks())
        .IgnoreError();
  }
  v1::Grant& grant = *reply.mutable_grant();
  grant.set_serial(offer.serial);
  grant.set_first_token(offer.first_token);
  grant.set_tokens(offer.tokens);
  grant.set_tag(offer.tag);
  grant.set_ready_layers(offer.ready_layers);
  grant.set_grows(offer.grows && offer.ready_layers == 0);
  grant.set_ready_tokens(offer.ready_tokens);
  const Pool& pool = *offer.pool;
  grant.set_ranks(pool.ranks);
  const bool mapped = reader.open.in_place() &&
                      pool.memory.regions_size() > 0 &&
                      effects_.MayMap(reader.peer, pool);
  if (effects_.AddWays(reader.peer, pool, reader.open, mapped, grant) ||
      mapped) {
    const std::span<const int32_t> table = FromFirstToken(offer);
    if (grant.grows() ||
        std::ssize(table) > peers_.at(reader.peer).flow.granted_entries) {
      grant.set_table_on_request(true);
    } else {
      grant.set_in_place(true);
      grant.mutable_pages()->Add(table.begin(), table.end());
    }
    if (mapped && reader.open.describe_memory())
      *grant.mutable_memory() = pool.memory;
  }
  effects_.Reply(reader.peer, std::move(reply));
}

// The caller's pointer may be one of those that are erased here.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Source::Close(std::shared_ptr<Reader> reader, const absl::Status& error) {
  if (readers_by_key_.erase({reader->key, reader->peer, reader->id}) == 0)
    return;
  early_ -= std::exchange(reader->early, false);
  Peer& peer = peers_.at(reader->peer);
  peer.readers.erase(reader->id);
  if (reader->place)
    peer.queues[reader->outlet].Remove(
        *std::exchange(reader->place, std::nullopt));
  if (reader->fetch)
    triage_.Track(reader->peer, {.order = reader->urgency.order});
  if (!error.ok()) effects_.Reply(reader->peer, ReplyOf(reader->id, error));
}

void Source::Queue(Reader* reader) {
  auto& queue = peers_.at(reader->peer).queues[reader->outlet];
  if (reader->place) queue.Remove(*std::exchange(reader->place, std::nullopt));
  reader->urgency.bytes = BytesOf(*reader, {reader->position, reader->limit});
  if (reader->position >= reader->limit) return;
  reader->place = queue.Add(reader, reader->urgency);
  sending_.insert(reader->peer);
}

bool Source::Pump() {
  bool sent = false;
  for (auto next = sending_.begin(); next != sending_.end();) {
    Peer& peer = peers_.at(*next);
    for (auto& [outlet, queue] : peer.queues)
      sent |= !queue.empty() && SendOne(*next, peer, outlet, queue);
    next = HasWork(peer) ? std::next(next) : sending_.erase(next);
  }
  return sent;
}

bool Source::HasWork(const Peer& peer) {
  return std::ranges::any_of(
      peer.queues, [](const auto& lane) { return !lane.second.empty(); });
}

bool Source::SendOne(PeerId id, Peer& peer, Outlet* outlet,
                     WorkQueue<Reader*>& queue) {
  const bool held = triage_.Holds(id);
  if (held && queue.shortest_bytes() > peer.flow.chunk_bytes) return false;
  int64_t most = outlet != nullptr ? outlet->Room() : Outlet::kUseLink;
  if (most == Outlet::kWait) return false;
  if (most == Outlet::kUseLink) {
    if (peer.unpaid.size() >= peer.flow.window || !effects_.Writable(id))
      return false;
    outlet = nullptr;
    most = peer.flow.chunk_bytes;
  }

  Reader* reader = held ? queue.PopShortest() : queue.Pop(clock_.Now());
  if (outlet != nullptr) {
    // A short pull goes in smaller chunks, so that its two ends overlap.
    const int64_t part =
        std::max(most, BytesOf(*reader, {0, reader->walk->size()})) /
        kLeastChunks;
    most = std::min(most, std::max(part, peer.flow.chunk_bytes));
  }
  reader->place.reset();

  const int64_t from = reader->position;
  const plan::Slice slice =
      reader->walk != nullptr
          ? reader->walk->Cut(from, reader->limit, most)
          : plan::Slice{from,
                        std::min(reader->limit, from + most / kEntryBytes)};
  reader->position = slice.to;
  OutgoingChunk& chunk = reader->chunk;
  chunk.header.slice = chunk.task.slice = slice;
  chunk.task.bytes = BytesOf(*reader, slice);
  chunk.outlet = outlet;
  if (outlet == nullptr) peer.unpaid.push_back(chunk.task.bytes);
  if (reader->walk == nullptr) {
    // A reader is closed when its offer stops being live.
    const OfferSpec& offer = *offers_.Find(reader->key);
    effects_.SendTable(chunk,
                       FromFirstToken(offer).subspan(from, slice.to - from));
  } else if (outlet != nullptr) {
    offers_.Pin(reader->key);
    outlet->Send(chunk);
  } else if (!effects_.Send(chunk)) {
    offers_.Pin(reader->key);
  }
  if (slice.to == reader->end) {
    Close(peer.readers.at(reader->id));
  } else {
    Queue(reader);
    triage_.Track(id, reader->urgency);
  }
  return true;
}

void Source::OnCredit(PeerId id, Peer& peer, uint64_t credit) {
  for (; peer.credited < credit && !peer.unpaid.empty(); ++peer.credited) {
    triage_.OnArrived(id, peer.unpaid.front());
    peer.unpaid.pop_front();
  }
}

void Source::OnPacked(const OutgoingChunk& chunk, const absl::Status& status) {
  const auto found = peers_.find(chunk.peer);
  if (!status.ok() && found != peers_.end()) {
    Peer& peer = found->second;
    // The chunk never left, so no credit will come for it.
    if (chunk.outlet == nullptr && !peer.unpaid.empty()) peer.unpaid.pop_back();
    if (const auto reader = peer.readers.find(chunk.header.id);
        reader != peer.readers.end()) {
      Close(reader->second);
    }
    effects_.Reply(chunk.peer, ReplyOf(chunk.header.id, status));
  }
  offers_.Unpin(chunk.key);
}

}  // namespace kvferry::core
