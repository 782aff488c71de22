#include "agent/session/handshake.h"

#include <utility>

#include "agent/base/status.h"
#include "agent/core/wire.h"

namespace kvferry::session {
namespace {

constexpr uint64_t kControlPingId = Handshake::kHandshakeIds - 1;
constexpr uint64_t kOpeningPingId = Handshake::kHandshakeIds - 2;
// A link has failed when the source answers this many pings on the control
// connection and none on it. A clock alone would blame it for a busy source.
// There are five a second. More are allowed where no other way would be
// waiting.
constexpr int kPongs = 6;
constexpr int kPongsOfLastNics = 25;
constexpr int kPongsIfPatient = 50;
constexpr int64_t kMaxWindow = 256;

}  // namespace

Handshake::Handshake(Environment& environment, transport::Channel& channel,
                     const Target& target, FrameReader::Handlers handlers,
                     std::function<void(absl::StatusOr<Outcome>)> done)
    : environment_(environment),
      channel_(channel),
      target_(target),
      handlers_(std::move(handlers)),
      done_(std::move(done)) {
  v1::Request request;
  *request.mutable_hello() = HelloOf(environment_, target.incarnation);
  Send(channel_, std::move(request));
}

void Handshake::OnReply(const v1::Reply& reply) {
  if (state_ == State::kProbing && reply.id() == kControlPingId &&
      ++control_pongs_ == PongsToGiveUp()) {
    return OnLinkBroken(
        Unavailable("nothing gets through; check the firewall"));
  }
  if (reply.id() != awaited_) return;
  outcome_.round_trip =
      std::min(outcome_.round_trip, environment_.Now() - asked_);
  if (state_ == State::kGreeting) return OnHello(reply);
  if (state_ == State::kAttaching) return OnAttach(reply);
  if (state_ == State::kProbing) Finish(absl::OkStatus());
}

void Handshake::OnHello(const v1::Reply& reply) {
  const v1::Hello& hello = reply.hello();
  absl::Status status = core::StatusOf(reply);
  status.Update(core::CheckHello(hello, "the source"));
  if (!status.ok()) return Finish(status);
  search_.emplace(environment_.settings, environment_.network.host(),
                  HostOf(hello),
                  std::vector<std::string>(hello.transports().begin(),
                                           hello.transports().end()));
  TryNext();
}

void Handshake::TryNext() {
  outcome_.link.reset();
  outcome_.reader.reset();
  const std::optional<Transport> kind = search_->candidate();
  if (!kind || !HasDataLink(*kind)) return SendAttach();
  state_ = State::kOpening;
  outcome_.reader =
      std::make_shared<FrameReader>(environment_.executor, handlers_);
  environment_.network.OpenLink(*kind, transport::Side::kPuller,
                                channel_.peer().value_or(Ip()),
                                {target_.place_here, search_->turn()},
                                outcome_.reader, [this](auto link) {
                                  if (!link.ok())
                                    return OnLinkBroken(link.status());
                                  outcome_.link = *std::move(link);
                                  SendAttach();
                                });
}

void Handshake::SendAttach() {
  state_ = State::kAttaching;
  v1::Request request;
  *request.mutable_attach() =
      AttachOf(search_->candidate(), outcome_.link.get());
  request.mutable_attach()->set_place(target_.place_there);
  request.mutable_attach()->set_turn(search_->turn());
  Send(channel_, std::move(request));
}

void Handshake::OnAttach(const v1::Reply& reply) {
  absl::Status status = Annotate("at the peer", core::StatusOf(reply));
  outcome_.window = reply.attach().window();
  if (outcome_.window < 1 || outcome_.window > kMaxWindow) {
    status.Update(Invalid("Attach.window is ", outcome_.window,
                          ", and must be from 1 to ", kMaxWindow));
  }
  if (!search_->candidate()) return Finish(absl::OkStatus());
  if (!status.ok()) return OnLinkBroken(status);
  if (outcome_.link == nullptr) return Finish(status);
  state_ = State::kOpening;
  outcome_.link->Join(EndpointOf(reply.attach()),
                      [this](const absl::Status& joined) {
                        joined.ok() ? Probe() : OnLinkBroken(joined);
                      });
}

int Handshake::PongsToGiveUp() const {
  if (!SlowToOpen(*search_->candidate())) return kPongs;
  return target_.patient   ? kPongsIfPatient
         : search_->last() ? kPongsOfLastNics
                           : kPongs;
}

void Handshake::Probe() {
  state_ = State::kProbing;
  control_pongs_ = 0;
  v1::Request request;
  request.mutable_ping();
  Send(*outcome_.link, std::move(request));
}

void Handshake::OnLinkBroken(const absl::Status& why) {
  search_->GiveUp(why);
  TryNext();
}

void Handshake::Tick() {
  // A link that is slow to open is no silence of the source.
  const bool opening =
      (state_ == State::kOpening || state_ == State::kAttaching) &&
      search_->candidate() && SlowToOpen(*search_->candidate());
  if (!opening && state_ != State::kProbing) return;
  v1::Frame frame;
  frame.mutable_request()->set_id(opening ? kOpeningPingId : kControlPingId);
  frame.mutable_request()->mutable_ping();
  SendFrame(environment_, channel_, frame);
}

void Handshake::Finish(const absl::Status& status) {
  state_ = State::kDone;
  if (!status.ok()) return done_(status);
  outcome_.route = search_->Settle(channel_.peer().value_or(Ip()).loopback());
  done_(std::move(outcome_));
}

void Handshake::Send(transport::Link& link, v1::Request request) {
  request.set_id(++awaited_);
  asked_ = environment_.Now();
  v1::Frame frame;
  *frame.mutable_request() = std::move(request);
  SendFrame(environment_, link, frame);
}

}  // namespace kvferry::session
