#include "tests/sim/connection.h"

#include <algorithm>

#include "agent/base/status.h"

namespace kvferry::sim {

Connection::Connection(Schedule& schedule, Prefill& prefill, Handlers handlers)
    : schedule_(schedule), prefill_(prefill), handlers_(std::move(handlers)) {
  if (schedule.Strikes(Fault::kDisconnect, 2)) {
    schedule.After(schedule.Upto(80), [this] { Break(); });
  }
  if (schedule.Strikes(Fault::kStall, 2)) {
    schedule.After(schedule.Upto(60), [this] { Stall(); });
  }
}

void Connection::Send(v1::Request request) {
  if (peer_ == 0) {
    consumed_ = 0;
    const auto session = std::make_shared<core::PeerId>();
    *session = peer_ = prefill_.Accept([this, session](v1::Frame frame) {
      Carry(std::move(frame), last_down_,
            [this, peer = *session](const v1::Frame& arrived) {
              if (peer == peer_) handlers_.frame(arrived);
            });
    });
  }
  v1::Frame frame;
  *frame.mutable_request() = std::move(request);
  Carry(std::move(frame), last_up_,
        [this, peer = peer_](const v1::Frame& arrived) {
          prefill_.OnRequest(peer, arrived.request());
        });
}

void Connection::Consumed(core::PeerId peer) {
  if (peer != peer_) return;
  v1::Request request;
  request.set_credit(++consumed_);
  Send(std::move(request));
}

void Connection::Carry(v1::Frame frame, Time& last,
                       const std::function<void(const v1::Frame&)>& arrive) {
  if (schedule_.Strikes(Fault::kDrop, 30)) return;
  if (frame.has_chunk() && schedule_.Strikes(Fault::kCorrupt, 12)) {
    std::string& chunk = *frame.mutable_chunk();
    const int within =
        schedule_.OneIn(2) ? sizeof(core::ChunkHeader) : chunk.size();
    char& byte = chunk[schedule_.Below(within)];
    byte ^= 1 << schedule_.Below(8);
  }
  const auto shared = std::make_shared<v1::Frame>(std::move(frame));
  const auto event = [this, shared, arrive] {
    if (schedule_.tracing()) {
      schedule_.Trace(Cat("prefill ", prefill_.pool().pool()->id(), ": ",
                          shared->ShortDebugString()));
    }
    arrive(*shared);
  };
  Time when = std::max(schedule_.now(), silent_until_);
  when += schedule_.Upto(schedule_.Strikes(Fault::kSlowNetwork, 8) ? 150 : 3);
  if (schedule_.Strikes(Fault::kReorder, 3)) {
    when += schedule_.Upto(30);
  } else {
    last = when = std::max(last, when);
  }
  schedule_.At(when, event);
  if (schedule_.Strikes(Fault::kDuplicate, 5)) {
    schedule_.At(when + schedule_.Upto(40), event);
  }
}

// The source learns of it later, and meanwhile goes on packing.
void Connection::Break() {
  const core::PeerId peer = std::exchange(peer_, 0);
  if (peer == 0) return;
  schedule_.After(schedule_.Upto(20), [this, peer] { prefill_.Hangup(peer); });
  handlers_.lost();
}

void Connection::Stall() {
  silent_until_ = schedule_.now() + Millis(30) + schedule_.Upto(1500);
  schedule_.After(schedule_.Upto(25), [this] { handlers_.stalled(true); });
  schedule_.At(silent_until_, [this] { handlers_.stalled(false); });
}

}  // namespace kvferry::sim
