#include "tests/sim/prefill.h"

#include <cstring>

namespace kvferry::sim {

Prefill::Prefill(Schedule& schedule, test::PoolShape shape, uint32_t id)
    : Engine(schedule, std::move(shape), id),
      ledger_(schedule.clock()),
      source_(schedule.clock(), ledger_, *this, /*max_early=*/64),
      on_device_(schedule.OneIn(2)) {
  source_.AddPool(pool_.pool());
}

core::Ticket Prefill::TicketFor(const Request& request) const {
  const core::Issuer& issuer = pool_.pool()->issuer;
  return request.named ? issuer.Named(request.tag())
                       : issuer.Unnamed({static_cast<uint8_t>(request.id)});
}

void Prefill::Offer(const Request& request, const core::Ticket& ticket) {
  if (closed_ || schedule_.Strikes(Fault::kMissingOffer, 3)) return;
  Promise& promise = promises_[ticket.key];
  if (promise.released_by_all) schedule_.Count("released before its offer");
  promise.ticket = ticket;
  promise.table = TakePages(request);
  promise.made = true;
  promise.lease = request.lease;
  const uint64_t serial = by_serial_.size() + 1;
  by_serial_[serial] = &promise;
  schedule_.Check(!ticket.named || ledger_.Claim(ticket.key).ok(),
                  "a new name is free");

  const int layers = pool_.shape().layers.size();
  const int ready = schedule_.OneIn(2) ? layers : schedule_.Below(layers);
  Millis delay{0};
  for (int layer = 0; layer < layers; ++layer) {
    if (layer < ready) {
      Compute(request, promise, layer);
      continue;
    }
    delay += schedule_.Upto(20);
    schedule_.After(delay, [this, &request, &promise, serial, layer] {
      if (!promise.end) Compute(request, promise, layer);
      source_.offers().MarkReady(promise.ticket.key, serial, layer + 1);
      Poll();
    });
  }
  source_.offers().Add({serial, ticket.key, ticket.named, pool_.pool(),
                        promise.table, request.first_token, request.tokens,
                        request.tag(), ready, schedule_.now(), request.lease});
  Expire(promise);
  if (schedule_.Strikes(Fault::kRevoke, 2)) {
    schedule_.After(schedule_.Upto(50), [this, &promise, serial] {
      promise.revoked = true;
      source_.offers().Revoke(promise.ticket.key, serial);
      schedule_.Check(promise.end || promise.packs > 0, "a revoke ends it");
      Poll();
    });
  }
  Poll();
}

void Prefill::Compute(const Request& request, const Promise& promise,
                      int layer) {
  const int slots = pool_.shape().slots;
  for (const test::Cell& cell : pool_.cells()) {
    if (cell.layer != pool_.shape().layers[layer]) continue;
    for (int token = request.first_token; token < request.tokens; ++token) {
      pool_.Set(promise.table[token / slots], token % slots, cell,
                test::ValueOf(request.id, token, cell));
    }
  }
}

// Starts the lease, as the oracle counts it.
void Prefill::Expire(Promise& promise) {
  promise.deadline = schedule_.now() + promise.lease;
  schedule_.At(promise.deadline + Duration(1), [this, &promise] {
    if (promise.end || schedule_.now() <= promise.deadline) return;
    schedule_.Check(promise.packs > 0, "an offer ends with its lease");
    schedule_.Count("an offer outlived its lease for a pack");
  });
}

void Prefill::ClosePool() {
  closed_ = true;
  source_.RemovePool(pool_.pool()->id());
  Poll();
}

core::PeerId Prefill::Accept(Sink sink) {
  const core::Source::Flow flow{.chunk_bytes = 64 << schedule_.Below(4),
                                .window = 1 + schedule_.Below(6)};
  peers_[++last_peer_] = {.sink = std::move(sink), .window = flow.window};
  source_.SetPeer(last_peer_, flow);
  return last_peer_;
}

void Prefill::Hangup(core::PeerId peer) {
  source_.RemovePeer(peer);
  peers_.erase(peer);
  Poll();
}

void Prefill::OnRequest(core::PeerId id, const v1::Request& request) {
  const auto found = peers_.find(id);
  if (found == peers_.end()) return;
  if (Peer& peer = found->second; request.credit() > peer.credit) {
    peer.unpaid -= request.credit() - peer.credit;
    peer.credit = request.credit();
  }
  if (request.has_offer() && !closed_) Note(request);
  source_.OnRequest(id, request);
  Poll();
}

void Prefill::Note(const v1::Request& request) {
  core::Key key;
  std::memcpy(key.data(), request.offer().key().data(), key.size());
  Promise& promise = promises_[key];
  if (request.has_open() && !promise.made) {
    schedule_.Count("opened before its offer");
  }
  if (request.has_release()) {
    promise.released.insert(request.release().rank());
    promise.released_by_all |=
        promise.released.size() >= request.release().ranks();
  }
  if (request.has_renew() && promise.made && !promise.end &&
      schedule_.now() < promise.deadline) {
    schedule_.Count("renewed");
    Expire(promise);
  }
}

void Prefill::Poll() {
  while (source_.Pump()) {
  }
  for (const auto& [serial, promise] : by_serial_) {
    schedule_.Check(
        !promise->released_by_all || promise->end || promise->packs > 0,
        "an offer ends when all ranks have released it");
  }
  const std::optional<Time> due = source_.offers().NextDeadline();
  if (!due || (timer_ && *timer_ <= *due)) return;
  timer_ = due;
  schedule_.At(*due, [this] {
    timer_.reset();
    source_.offers().Tick();
    Poll();
  });
}

void Prefill::Reply(core::PeerId peer, v1::Reply reply) {
  v1::Frame frame;
  *frame.mutable_reply() = std::move(reply);
  peers_.at(peer).sink(std::move(frame));
}

bool Prefill::Writable(core::PeerId /*peer*/) {
  if (!schedule_.OneIn(10)) return true;
  schedule_.After(schedule_.Upto(3), [this] { Poll(); });
  return false;
}

bool Prefill::Send(const core::Parcel& parcel) {
  Promise& promise = promises_.at(parcel.reader->key);
  Peer& peer = peers_.at(parcel.reader->peer);
  schedule_.Check(++peer.unpaid <= peer.window, "chunks stay in the window");
  schedule_.Check(!promise.revoked && schedule_.now() <= promise.deadline,
                  "no pack starts after its offer's end");
  const auto pack = [this, parcel, &promise] {
    schedule_.Check(!promise.end, "a final offer is not read");
    if (promise.end) return;  // The parcel's table is gone.
    v1::Frame frame;
    frame.set_chunk(test::ChunkOf(parcel));
    const auto to = peers_.find(parcel.reader->peer);
    if (to != peers_.end()) return to->second.sink(std::move(frame));
    schedule_.Count("packed after a disconnect");
  };
  if (!on_device_) {
    pack();
    return true;
  }
  ++promise.packs;
  schedule_.After(schedule_.DeviceDelay(), [this, parcel, pack, &promise] {
    absl::Status status;
    if (schedule_.Strikes(Fault::kDeviceError, 20)) {
      status = absl::InternalError("the device failed");
      const auto to = peers_.find(parcel.reader->peer);
      if (to != peers_.end()) --to->second.unpaid;
    } else {
      pack();
    }
    if (!schedule_.broken().empty()) return;
    --promise.packs;
    source_.OnPacked(parcel, status);
    schedule_.Check(
        promise.end || promise.packs > 0 || schedule_.now() <= promise.deadline,
        "an offer past its lease ends with its last pack");
    Poll();
  });
  return false;
}

void Prefill::OnFinal(uint64_t serial, OfferEnd end) {
  Promise& promise = *by_serial_.at(serial);
  schedule_.Check(!promise.end, "an offer is final once");
  schedule_.Check(promise.packs == 0, "a final offer has no pack left");
  promise.end = end;
  Reuse(promise.table);
  if (end == OfferEnd::kReleased) {
    schedule_.Count("offer released");
    schedule_.Check(promise.released_by_all, "it waits for every rank");
    return;
  }
  schedule_.Check(!schedule_.faultless(), "with no fault, offers are released");
  if (end == OfferEnd::kRevoked) {
    schedule_.Count("offer revoked");
    schedule_.Check(promise.revoked || closed_, "only its owner revokes it");
  } else {
    schedule_.Count("offer expired");
    schedule_.Check(schedule_.now() >= promise.deadline, "a lease is kept");
  }
}

void Prefill::CheckEnd() {
  // Only a Stop that was lost or overtaken leaves a reader with a live peer.
  const bool stops_arrive = !schedule_.Has(Fault::kDrop) &&
                            !schedule_.Has(Fault::kReorder) &&
                            !schedule_.Has(Fault::kDuplicate);
  schedule_.Check(!stops_arrive || source_.idle(), "no reader is left");
  while (!peers_.empty()) Hangup(peers_.begin()->first);
  schedule_.Check(source_.idle() && source_.plans() == 0, "no entry is left");
  for (const auto& [serial, promise] : by_serial_) {
    schedule_.Check(promise->end.has_value(), "every offer is final");
    schedule_.Check(
        !promise->ticket.named || ledger_.Claim(promise->ticket.key).ok(),
        "an ended name is forgotten");
  }
  source_.RemovePool(pool_.pool()->id());
  schedule_.Check(pool_.pool().use_count() == 1, "nothing holds the pool");
  CheckOnlyJunkIsLeft();
}

}  // namespace kvferry::sim
