#include "agent/session/source_session.h"

#include "agent/base/status.h"
#include "agent/core/wire.h"
#include "agent/data/gets.h"
#include "agent/telemetry/log.h"

namespace kvferry::session {
namespace {

// So that callers who never say anything do not use up the limit on peers.
constexpr std::chrono::seconds kHandshakeTime{30};
constexpr size_t kMaxGreetingBytes = 64 << 10;
// For a refusal to be read.
constexpr std::chrono::seconds kPartingTime{1};

}  // namespace

SourceSession::SourceSession(Environment& environment,
                             std::unique_ptr<transport::Channel> channel,
                             absl::Status refusal, Handlers handlers)
    : environment_(environment),
      refusal_(std::move(refusal)),
      handlers_(std::move(handlers)),
      counted_(environment.counters, telemetry::Counter::kPeers),
      handshake_deadline_(environment.executor, [this] { End(); }),
      channel_reader_(environment.executor,
                      {[this](const auto& frame) { OnFrame(frame, *channel_); },
                       [this](const absl::Status&) { End(); }}),
      channel_(std::move(channel)) {
  handshake_deadline_.SetAfter(refusal_.ok() ? kHandshakeTime : kPartingTime);
  channel_reader_.LimitFrames(kMaxGreetingBytes);
  channel_->Start(channel_reader_);
}

transport::Link& SourceSession::link() const {
  if (data_link_ != nullptr) return *data_link_;
  return *channel_;
}

bool SourceSession::MayMap(const core::Pool& pool) const {
  return same_host_ || (same_fabric_ &&
                        std::ranges::all_of(pool.memory.segments(),
                                            &v1::Memory::Segment::cuda_fabric));
}

bool SourceSession::AddWays(const data::LocalPool& pool, const v1::Open& open,
                            bool mapped, v1::Grant& grant) {
  if (pool.staging != nullptr) AddSlots(pool, open, mapped, grant);
  if (open.lanes() != 0) AddLanes(open.lanes(), grant);
  if (!mapped && transport_ == Transport::kShm &&
      pool.queue->host_accessible() &&
      open.challenge().size() == challenge_.size()) {
    std::ranges::copy(open.challenge(), challenge_.begin());
    data::DescribeProcess(*pool.pool, challenge_, *grant.mutable_process());
    return true;
  }
  std::shared_ptr<const void> reader;
  if (mapped && pool.pool->location.kind != Location::Kind::kHost) {
    // CUDA wants importers to unmap memory before it is freed.
    reader = pool.nics->AddReader();
  } else if (!mapped && open.one_sided() && transport_) {
    reader = data::GrantGets(pool, *transport_, link(), open, grant);
  }
  if (reader != nullptr) read_pools_[pool.pool->id()] = reader;
  return reader != nullptr;
}

void SourceSession::AddSlots(const data::LocalPool& pool, const v1::Open& open,
                             bool mapped, v1::Grant& grant) {
  const Location::Kind kind = pool.pool->location.kind;
  v1::Slots described;
  std::shared_ptr<data::Slots> slots;
  // A puller that cannot map a host's pool cannot map its slots either.
  if (open.mapped_slots() && same_host_ &&
      environment_.settings.Allows(memory::MappingTransport(kind)) &&
      !(mapped && kind == Location::Kind::kHost)) {
    slots = pool.staging->Mappable();
    if (slots != nullptr) *described.mutable_memory() = *slots->buffer().shared;
  }
  if (slots == nullptr && open.slots_by_gets() && transport_)
    slots = data::GrantSlots(pool, *transport_, link(), described);
  if (slots == nullptr) return;
  described.set_id(slots->id());
  described.set_count(slots->count());
  described.set_slot_bytes(slots->slot_bytes());
  if (auto& outlet = outlets_[slots->id()]; outlet == nullptr) {
    outlet = std::make_shared<data::SlotOutlet>(
        slots, *pool.queue, described.has_key(), transport_.has_value(),
        data::SlotOutlet::Handlers{
            [this](v1::Reply reply) { Reply(std::move(reply)); },
            handlers_.writable, [this] { OnSilentHolder(); },
            handlers_.packed});
  }
  *grant.mutable_slots() = std::move(described);
}

void SourceSession::OnSilentHolder() {
  telemetry::Log(LogLevel::kWarning, "closing the session of a puller at ",
                 peer().value_or(Ip()).ToString(),
                 ", which holds slots and is silent");
  End();
}

void SourceSession::AddLanes(uint32_t group, v1::Grant& grant) {
  if (transport_ != Transport::kTcp && transport_ != Transport::kGrpc) return;
  if (group > lane_group_) {
    lane_group_ = group;
    // The puller sees them end too, and knows whether it has lost anything.
    const auto broken = [this](const absl::Status&) {
      lanes_.reset();
      handlers_.writable();
    };
    lanes_ = environment_.network.AcceptLanes(
        transport_ == Transport::kGrpc && environment_.settings.tls,
        environment_.incarnation, {broken, handlers_.writable});
  }
  if (lanes_ != nullptr && group == lane_group_)
    grant.set_lane_secret(lanes_->secret());
}

core::Outlet* SourceSession::OutletFor(const data::LocalPool& pool,
                                       const v1::Fetch& fetch) {
  if (fetch.lanes() != 0 && fetch.lanes() == lane_group_) {
    auto& outlet = lane_outlets_[pool.queue];
    const auto sent = [this](int64_t bytes) {
      environment_.counters.Add(telemetry::Counter::kChunksSent);
      environment_.metrics.OnServed(Name(*transport_), bytes);
      handlers_.delivered(bytes);
    };
    if (outlet == nullptr) {
      outlet = std::make_shared<data::LaneOutlet>(
          environment_.executor, lanes_, pool,
          data::LaneOutlet::Handlers{sent, [this] { OnSilentHolder(); },
                                     handlers_.packed});
    }
    return outlet.get();
  }
  const auto found = outlets_.find(fetch.slots());
  return found != outlets_.end() && &found->second->queue() == pool.queue
             ? found->second.get()
             : nullptr;
}

void SourceSession::Reply(v1::Reply reply) {
  // A pool is made known and withdrawn on one link, so that neither overtakes
  // the other.
  transport::Link& to =
      reply.has_negotiated() || reply.has_pool_closed() ? *channel_ : link();
  if (reply.has_staged()) {
    environment_.counters.Add(telemetry::Counter::kChunksSent);
    environment_.metrics.OnServed(
        Name(transport_.value_or(Transport::kCudaIpc)), reply.staged().bytes());
  }
  if (reply.has_negotiated()) {
    environment_.counters.Add(telemetry::Counter::kNegotiations);
    environment_.counters.Add(telemetry::Counter::kNegotiationBytes,
                              reply.ByteSizeLong());
  }
  Send(to, std::move(reply));
}

void SourceSession::OnFrame(const v1::Frame& frame, transport::Link& from) {
  if (!frame.has_request()) return;
  const v1::Request& request = frame.request();
  const bool control = &from == channel_.get();
  if (request.has_hello() && control) {
    const absl::Status status = Greet(request.hello());
    v1::Reply reply = core::ReplyOf(request.id(), status);
    if (status.ok()) {
      *reply.mutable_hello() = HelloOf(environment_, environment_.incarnation);
    }
    Send(from, std::move(reply));
  } else if (request.has_attach() && control && greeted_ && !in_use_) {
    Attach(request);
  } else if (request.has_reads_ended()) {
    read_pools_.erase(request.reads_ended());
  } else if (request.has_slot_read()) {
    const auto outlet = outlets_.find(request.slot_read().slots());
    if (outlet != outlets_.end())
      handlers_.delivered(outlet->second->OnRead(request.slot_read().index()));
  } else if (request.has_ping()) {
    Send(from, core::ReplyOf(request.id(), absl::OkStatus()));
  } else if (request.has_fetch() && !request.fetch().table() && !transport_ &&
             !outlets_.contains(request.fetch().slots())) {
    Send(
        from,
        core::ReplyOf(
            request.id(),
            Refused(
                "Attach.transport was empty, which allows no Fetch of pages")));
  } else if (greeted_) {
    in_use_ = true;
    handshake_deadline_.Cancel();
    if (request.has_negotiate()) {
      environment_.counters.Add(telemetry::Counter::kNegotiationBytes,
                                request.ByteSizeLong());
    }
    handlers_.request(request);
  } else {
    Send(from,
         core::ReplyOf(request.id(), Refused("a session starts with Hello")));
  }
}

absl::Status SourceSession::Greet(const v1::Hello& hello) {
  absl::Status status = refusal_;
  status.Update(core::CheckHello(hello, "the puller"));
  if (hello.incarnation() != environment_.incarnation) {
    status.Update(absl::AbortedError(
        "the ticket is from an agent that was at this address before a "
        "restart; ask for a new offer"));
  }
  greeted_ = status.ok();
  const Host here = environment_.network.host();
  same_host_ = here.SameAs(HostOf(hello));
  same_fabric_ = here.nvlink_fabric && hello.nvlink_fabric();
  if (greeted_) channel_reader_.LimitFrames(transport::kMaxFrameBytes);
  if (greeted_ && !transport_) handlers_.attached(channel_->flow());
  if (!greeted_ && !transport_) handshake_deadline_.SetAfter(kPartingTime);
  return status;
}

void SourceSession::Attach(const v1::Request& request) {
  DropLink();
  if (request.attach().transport().empty())
    return AnswerAttach(request, std::nullopt, absl::OkStatus());
  const auto kind = FindTransport(request.attach().transport());
  if (!kind || !CarriesPages(*kind) || !environment_.settings.Allows(*kind)) {
    return Send(
        *channel_,
        core::ReplyOf(request.id(),
                      Refused("the source does not allow this transport")));
  }
  if (!HasDataLink(*kind)) return AnswerAttach(request, kind, absl::OkStatus());
  data_reader_ = std::make_shared<FrameReader>(
      environment_.executor,
      FrameReader::Handlers{
          .frame = [this](const auto& frame) { OnFrame(frame, *data_link_); },
          // Until a link has worked, the puller can still try another.
          .broken =
              [this](const absl::Status&) { in_use_ ? End() : DropLink(); },
          .writable = handlers_.writable});
  const v1::Attach& attach = request.attach();
  const transport::NicChoice nics{
      static_cast<int>(attach.place() % core::kPlaces),
      static_cast<int>(attach.turn() % transport::NicChoice::kTurns),
      attach.nics()};
  environment_.network.OpenLink(
      *kind, transport::Side::kSource, channel_->peer().value_or(Ip()), nics,
      data_reader_, [this, request, kind](const auto& link) {
        if (!link.ok()) return AnswerAttach(request, kind, link.status());
        joining_link_ = *link;
        joining_link_->Join(EndpointOf(request.attach()),
                            [this, request, kind](const absl::Status& status) {
                              data_link_ =
                                  std::exchange(joining_link_, nullptr);
                              AnswerAttach(request, kind, status);
                            });
      });
}

void SourceSession::AnswerAttach(const v1::Request& request,
                                 std::optional<Transport> kind,
                                 const absl::Status& status) {
  v1::Reply reply = core::ReplyOf(request.id(), status);
  if (status.ok()) {
    transport_ = kind;
    handlers_.attached(link().flow());
    *reply.mutable_attach() = AttachOf(kind, data_link_.get());
    reply.mutable_attach()->set_window(link().flow().window);
  } else {
    DropLink();
  }
  Send(*channel_, std::move(reply));
}

void SourceSession::Send(transport::Link& link, v1::Reply reply) {
  v1::Frame frame;
  *frame.mutable_reply() = std::move(reply);
  SendFrame(environment_, link, frame);
}

void SourceSession::DropLink() {
  transport_.reset();
  joining_link_.reset();
  data_link_.reset();
  data_reader_.reset();
}

void SourceSession::End() const {
  const auto ended = handlers_.ended;  // It outlives this session.
  ended();
}

}  // namespace kvferry::session
