#include "agent/runtime/handshake.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "agent/base/refusal.h"
#include "agent/core/wire.h"
#include "agent/transport/nics.h"

namespace kvferry::runtime {
namespace {

using transport::Kind;

constexpr uint64_t kControlPingId = Handshake::kHandshakeIds - 1;
constexpr uint64_t kOpeningPingId = Handshake::kHandshakeIds - 2;
// A link has failed when the source answers this many pings on the control
// connection and none on it. A clock alone would blame it for a busy source.
constexpr int kControlPongsToGiveUp = 6;
constexpr int64_t kMaxWindow = 256;

std::string TransportsOf(const v1::Hello& hello) {
  return Printable(absl::StrJoin(hello.transports(), ", ").substr(0, 200));
}

}  // namespace

Handshake::Handshake(Context& context, control::Channel& channel,
                     uint64_t incarnation, Inlet::Handlers handlers,
                     std::function<void(absl::StatusOr<Outcome>)> done)
    : context_(context),
      channel_(channel),
      handlers_(std::move(handlers)),
      done_(std::move(done)) {
  v1::Request request;
  *request.mutable_hello() = HelloOf(context_, incarnation);
  Send(channel_, std::move(request));
}

transport::Link& Handshake::link() const {
  if (data_link_ != nullptr) return *data_link_;
  return channel_;
}

void Handshake::OnReply(const v1::Reply& reply) {
  if (state_ == State::kProbing && reply.id() == kControlPingId &&
      ++control_pongs_ == kControlPongsToGiveUp) {
    return GiveUpLink(Unavailable("nothing gets through; check the firewall"));
  }
  if (reply.id() != awaited_) return;
  switch (state_) {
    case State::kGreeting:
      return OnHello(reply);
    case State::kAttaching:
      if (const absl::Status status = OnAttach(reply); !status.ok()) {
        GiveUpLink(status);
      }
      return;
    case State::kProbing:
      outcome_.failures = absl::StrJoin(failures_, "; ");
      outcome_.digests =
          (outcome_.kind == Kind::kTcp ||
           (outcome_.kind == Kind::kGrpc && !context_.settings.tls)) &&
          !(outcome_.same_host && channel_.peer().value_or(Ip()).loopback());
      if (outcome_.kind == Kind::kRdma)
        outcome_.rdma =
            std::static_pointer_cast<transport::UcxLink>(data_link_);
      return Finish(outcome_);
    case State::kOpening:
    case State::kDone:
      return;
  }
}

void Handshake::OnHello(const v1::Reply& reply) {
  const v1::Hello& hello = reply.hello();
  absl::Status status = core::StatusOf(reply);
  status.Update(core::CheckHello(hello, "the source"));
  if (!status.ok()) return Finish(status);
  source_ = hello;
  outcome_.same_host =
      !hello.boot_id().empty() && hello.boot_id() == context_.host.boot_id;
  for (const Kind kind : context_.settings.transports) {
    const auto& theirs = hello.transports();
    const bool shared =
        std::find(theirs.begin(), theirs.end(), Name(kind)) != theirs.end();
    if (kind == Kind::kCudaIpc)
      outcome_.cuda_ipc = shared && outcome_.same_host;
    if (!shared || kind == Kind::kCudaIpc ||
        (kind == Kind::kShm && !outcome_.same_host)) {
      continue;
    }
    if (kind == Kind::kShm &&
        hello.network_namespace() != context_.host.network_namespace) {
      failures_.emplace_back(
          "shm failed: the peer is on this host, but in another network "
          "namespace");
      continue;
    }
    if (kind == Kind::kRdma && !transport::HasRdmaDevice()) {
      lacks_rdma_ = true;
      continue;
    }
    candidates_.push_back(kind);
  }
  // With no link for chunks, the control connection still serves mapped reads.
  if (outcome_.cuda_ipc) candidates_.push_back(Kind::kCudaIpc);
  TryNext();
}

void Handshake::TryNext() {
  data_link_.reset();
  inlet_.reset();
  if (candidates_.empty()) {
    if (lacks_rdma_)
      failures_.push_back(Cat("rdma failed: ", transport::kNoRdmaDevice));
    outcome_.failures = absl::StrJoin(failures_, "; ");
    outcome_.unusable = RefusedFor(
        Refusal::kTransport, "no transport works: this agent allows ",
        TransportsOf(HelloOf(context_, 0)), " and the peer, on ",
        outcome_.same_host ? "this" : "another", " host, allows ",
        TransportsOf(source_), failures_.empty() ? "" : "; ", outcome_.failures,
        context_.settings.tls ? Cat("; ", transport::kWhyWithheld) : "");
    return Finish(outcome_);
  }
  outcome_.kind = candidates_.front();
  candidates_.pop_front();
  if (!HasDataLink(outcome_.kind)) return SendAttach();
  state_ = State::kOpening;
  inlet_ = std::make_shared<Inlet>(*context_.loop, handlers_);
  OpenDataLink(context_, outcome_.kind, transport::Side::kPuller,
               channel_.peer().value_or(Ip()), inlet_, [this](auto link) {
                 if (!link.ok()) return GiveUpLink(link.status());
                 data_link_ = *std::move(link);
                 SendAttach();
               });
}

void Handshake::SendAttach() {
  state_ = State::kAttaching;
  v1::Request request;
  *request.mutable_attach() =
      AttachOf(outcome_.kind, data_link_ != nullptr ? data_link_->local()
                                                    : transport::Endpoint());
  Send(channel_, std::move(request));
}

absl::Status Handshake::OnAttach(const v1::Reply& reply) {
  KVFERRY_RETURN_IF_ERROR(Annotate("at the peer", core::StatusOf(reply)));
  outcome_.window = reply.attach().window();
  if (outcome_.window < 1 || outcome_.window > kMaxWindow) {
    return Invalid("the peer wants a window of ", outcome_.window, " chunks");
  }
  if (data_link_ != nullptr) {
    KVFERRY_RETURN_IF_ERROR(data_link_->Connect(EndpointOf(reply.attach())));
  }
  state_ = State::kProbing;
  control_pongs_ = 0;
  v1::Request request;
  request.mutable_ping();
  Send(link(), std::move(request));
  return absl::OkStatus();
}

void Handshake::OnLinkBroken(const absl::Status& why) { GiveUpLink(why); }

void Handshake::Tick() {
  // NICs are slow to open, on either side, and that is no silence of the
  // source.
  const bool opening =
      outcome_.kind == Kind::kRdma &&
      (state_ == State::kOpening || state_ == State::kAttaching);
  if (!opening && (state_ != State::kProbing || data_link_ == nullptr)) return;
  v1::Frame frame;
  frame.mutable_request()->set_id(opening ? kOpeningPingId : kControlPingId);
  frame.mutable_request()->mutable_ping();
  SendFrame(context_, channel_, frame);
}

void Handshake::GiveUpLink(const absl::Status& why) {
  failures_.push_back(Cat(Name(outcome_.kind), " failed: ", why.message()));
  TryNext();
}

void Handshake::Finish(absl::StatusOr<Outcome> outcome) {
  state_ = State::kDone;
  done_(std::move(outcome));
}

void Handshake::Send(transport::Link& link, v1::Request request) {
  request.set_id(++awaited_);
  v1::Frame frame;
  *frame.mutable_request() = std::move(request);
  SendFrame(context_, link, frame);
}

}  // namespace kvferry::runtime
