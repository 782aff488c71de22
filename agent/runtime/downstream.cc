#include "agent/runtime/downstream.h"

#include "agent/base/status.h"
#include "agent/core/wire.h"
#include "agent/runtime/one_sided.h"

namespace kvferry::runtime {
namespace {

// So that callers who never say anything do not use up the limit on peers.
constexpr std::chrono::seconds kHandshakeTime{30};
constexpr size_t kMaxGreetingBytes = 64 << 10;
// For a refusal to be read.
constexpr std::chrono::seconds kPartingTime{1};

}  // namespace

Downstream::Downstream(Context& context,
                       std::unique_ptr<control::Channel> channel,
                       absl::Status refusal, Handlers handlers)
    : context_(context),
      refusal_(std::move(refusal)),
      handlers_(std::move(handlers)),
      counted_(context.counters, telemetry::Counter::kPeers),
      handshake_deadline_(*context.loop, [this] { End(); }),
      channel_inlet_(*context.loop,
                     {[this](const auto& frame) { OnFrame(frame, *channel_); },
                      [this](const absl::Status&) { End(); }}),
      channel_(std::move(channel)) {
  handshake_deadline_.SetAfter(refusal_.ok() ? kHandshakeTime : kPartingTime);
  channel_inlet_.LimitFrames(kMaxGreetingBytes);
  channel_->Start(channel_inlet_);
}

transport::Link& Downstream::link() const {
  if (data_link_ != nullptr) return *data_link_;
  return *channel_;
}

bool Downstream::GrantGets(const core::Pool& pool, const v1::Open& open,
                           v1::Grant& grant) {
  if (kind_ != transport::Kind::kRdma) return false;
  auto reader = runtime::GrantGets(
      pool, static_cast<transport::UcxLink&>(*data_link_), open, grant);
  if (reader == nullptr) return false;
  read_pools_[pool.id()] = std::move(reader);
  return true;
}

void Downstream::Reply(v1::Reply reply) {
  transport::Link& to = reply.has_negotiated() ? *channel_ : link();
  if (reply.has_negotiated()) {
    context_.counters.Add(telemetry::Counter::kNegotiations);
    context_.counters.Add(telemetry::Counter::kNegotiationBytes,
                          reply.ByteSizeLong());
  }
  Send(to, std::move(reply));
}

void Downstream::OnFrame(const v1::Frame& frame, transport::Link& from) {
  if (!frame.has_request()) return;
  const v1::Request& request = frame.request();
  const bool control = &from == channel_.get();
  if (request.has_hello() && control) {
    const absl::Status status = Greet(request.hello());
    v1::Reply reply = core::ReplyOf(request.id(), status);
    if (status.ok()) {
      *reply.mutable_hello() = HelloOf(context_, context_.incarnation);
    }
    Send(from, std::move(reply));
  } else if (request.has_attach() && control && greeted_ && !in_use_) {
    Attach(request);
  } else if (request.has_stop() && request.id() == 0 && request.has_offer()) {
    read_pools_.erase(request.offer().pool());
  } else if (request.has_ping()) {
    Send(from, core::ReplyOf(request.id(), absl::OkStatus()));
  } else if (request.has_fetch() && kind_ == transport::Kind::kCudaIpc) {
    Send(from,
         core::ReplyOf(
             request.id(),
             Refused("cuda-ipc is the only transport that both sides allow, "
                     "and it cannot map these pools; allow shm too")));
  } else if (attached_ ||
             (greeted_ && (request.has_release() || request.has_renew()))) {
    // A puller that gave up on its last link speaks here instead.
    if (control && !in_use_ && !request.has_negotiate() &&
        data_inlet_ != nullptr) {
      DropLink();
    }
    in_use_ = true;
    handshake_deadline_.Cancel();
    if (request.has_negotiate()) {
      context_.counters.Add(telemetry::Counter::kNegotiationBytes,
                            request.ByteSizeLong());
    }
    handlers_.request(request);
  } else {
    Send(from,
         core::ReplyOf(request.id(),
                       Refused("a session starts with Hello and Attach")));
  }
}

absl::Status Downstream::Greet(const v1::Hello& hello) {
  absl::Status status = refusal_;
  status.Update(core::CheckHello(hello, "the puller"));
  if (hello.incarnation() != context_.incarnation) {
    status.Update(absl::AbortedError(
        "the ticket is from an agent that was at this address before a "
        "restart; ask for a new offer"));
  }
  greeted_ = status.ok();
  if (greeted_) channel_inlet_.LimitFrames(transport::kMaxFrameBytes);
  if (greeted_ && !attached_) handlers_.attached(channel_->flow());
  if (!greeted_ && !attached_) handshake_deadline_.SetAfter(kPartingTime);
  return status;
}

void Downstream::Attach(const v1::Request& request) {
  DropLink();
  const auto kind = transport::FindKind(request.attach().transport());
  if (!kind || !context_.settings.Allows(*kind)) {
    return Send(
        *channel_,
        core::ReplyOf(request.id(),
                      Refused("the source does not allow this transport")));
  }
  if (!HasDataLink(*kind))
    return AnswerAttach(request, *kind, absl::OkStatus());
  data_inlet_ = std::make_shared<Inlet>(
      *context_.loop,
      Inlet::Handlers{
          .frame = [this](const auto& frame) { OnFrame(frame, *data_link_); },
          // Until a link has worked, the puller can still try another.
          .broken =
              [this](const absl::Status&) { in_use_ ? End() : DropLink(); },
          .writable = handlers_.writable});
  OpenDataLink(context_, *kind, transport::Side::kSource,
               channel_->peer().value_or(Ip()), data_inlet_,
               [this, request, kind = *kind](const auto& link) {
                 data_link_ = link.value_or(nullptr);
                 AnswerAttach(request, kind, link.status());
               });
}

void Downstream::AnswerAttach(const v1::Request& request, transport::Kind kind,
                              absl::Status status) {
  if (data_link_ != nullptr)
    status = data_link_->Connect(EndpointOf(request.attach()));
  v1::Reply reply = core::ReplyOf(request.id(), status);
  if (status.ok()) {
    kind_ = kind;
    attached_ = true;
    handlers_.attached(link().flow());
    *reply.mutable_attach() =
        AttachOf(kind, data_link_ != nullptr ? data_link_->local()
                                             : transport::Endpoint());
    reply.mutable_attach()->set_window(link().flow().window);
  } else {
    DropLink();
  }
  Send(*channel_, std::move(reply));
}

void Downstream::Send(transport::Link& link, v1::Reply reply) {
  v1::Frame frame;
  *frame.mutable_reply() = std::move(reply);
  SendFrame(context_, link, frame);
}

void Downstream::DropLink() {
  attached_ = false;
  kind_ = transport::Kind::kGrpc;
  data_link_.reset();
  data_inlet_.reset();
}

void Downstream::End() const {
  const auto ended = handlers_.ended;  // It outlives this session.
  ended();
}

}  // namespace kvferry::runtime
