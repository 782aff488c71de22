#include "tests/core/rig.h"

#include "agent/plan/description.h"

namespace kvferry::test {
namespace {

// The pages for Rig::kTokens, from the pool's last one down.
template <typename Index>
std::vector<Index> LastPages(const PoolShape& shape) {
  std::vector<Index> table;
  for (int token = 0; token < Rig::kTokens; token += shape.slots) {
    table.push_back(shape.pages - 1 - table.size());
  }
  return table;
}

std::string ChunkOf(const core::OutgoingChunk& outgoing,
                    absl::FunctionRef<void(std::byte*)> fill) {
  std::string chunk(core::kChunkHeaderBytes + outgoing.task.bytes, 0);
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(chunk));
  fill(bytes.data() + core::kChunkHeaderBytes);
  core::SealChunk(outgoing.header, outgoing.verify, bytes);
  return chunk;
}

}  // namespace

v1::Request NegotiateRequest(const core::Ticket& ticket,
                             const core::Pool& destination) {
  v1::Request request;
  *request.mutable_offer() = core::RefOf(ticket);
  request.mutable_negotiate()->set_destination_id(destination.id());
  *request.mutable_negotiate()->mutable_destination() = destination.description;
  return request;
}

v1::Request ReleaseRequest(const core::Ticket& ticket, int rank, int ranks) {
  v1::Request request;
  *request.mutable_offer() = core::RefOf(ticket);
  request.mutable_release()->set_rank(rank);
  request.mutable_release()->set_ranks(ranks);
  return request;
}

absl::StatusOr<plan::PlanPtr> PlanFrom(const v1::Reply& reply,
                                       const core::Pool& destination) {
  const auto source = plan::ReadDescription(reply.negotiated().source());
  if (!source.ok()) return source.status();
  return plan::MakePlan(*source, destination.geometry);
}

Rig::Rig(const std::vector<PoolShape>& sources, const PoolShape& destination)
    : to(destination, /*id=*/99), misdescribed_(sources.size()) {
  for (int i = 0; i < sources.size(); ++i) {
    const core::PoolPtr& pool = from.emplace_back(sources[i], i + 1).pool();
    source.AddPool(pool);
    // Tiny chunks, so that tiny pools need several.
    source.SetPeer(i,
                   {.chunk_bytes = 128, .window = 1000, .granted_entries = 3});
    tickets.push_back(pool->issuer.Named("request"));
  }
}

void Rig::Offer(int ready_layers) {
  for (TestPool& pool : from) {
    const int slots = pool.shape().slots;
    const std::vector<int32_t> table = LastPages<int32_t>(pool.shape());
    for (int token = 0; token < kTokens; ++token) {
      for (const Cell& cell : pool.cells()) {
        pool.Set(table[token / slots], token % slots, cell,
                 ValueOf(0, token, cell));
      }
    }
    const core::Ticket& ticket = tickets[offers_++];
    source.offers().Add({.serial = offers_,
                         .key = ticket.key,
                         .named = true,
                         .pool = pool.pool(),
                         .table = std::make_shared<std::vector<int32_t>>(table),
                         .tokens = kTokens,
                         .ready_layers = std::min<int>(
                             ready_layers, pool.shape().layers.size()),
                         .made = clock.now,
                         .lease = kLease});
  }
}

void Rig::Pull(core::PullSpec spec) {
  spec.pool = to.pool();
  spec.tickets = tickets;
  spec.pages = LastPages<int64_t>(to.shape());
  spec.started = clock.now;
  spec.deadline = clock.now + kTimeout;
  spec.slice_bytes = 128;
  pull.emplace(std::move(spec), clock,
               static_cast<core::Pull::Effects&>(*this));
  for (int i = 0; i < tickets.size(); ++i) {
    Send(i, NegotiateRequest(tickets[i], *to.pool()));
  }
}

void Rig::Deliver(const Packet& packet) {
  const v1::Frame& frame = packet.frame;
  if (frame.has_request()) {
    source.OnRequest(packet.source, frame.request());
  } else if (frame.has_reply() && pull) {
    OnReply(packet.source, frame.reply());
  } else if (pull) {
    chunk_ = std::make_shared<std::string>(frame.chunk());
    if (const auto chunk = core::Chunk::Parse(AsBytes(*chunk_)); chunk.ok()) {
      pull->OnChunk(packet.source, chunk->header.id, *chunk);
    }
  }
}

void Rig::OnReply(int index, const v1::Reply& reply) {
  if (!reply.has_negotiated()) {
    return pull->OnReply(index, reply,
                         misdescribed_[index]
                             ? std::nullopt
                             : std::optional(core::Reach{Transport::kShm}));
  }
  v1::Pool described = reply.negotiated().source();
  described.DiscardUnknownFields();
  if (described.SerializeAsString() !=
      from[index].pool()->description.SerializeAsString()) {
    misdescribed_[index] = true;
  }
  const auto plan = PlanFrom(reply, *to.pool());
  v1::Open open;
  open.set_in_place(!pull->spec().verify);
  plan.ok()
      ? pull->OnNegotiated(
            index, {.plan = *plan, .stream = Transport::kTcp, .open = open})
      : pull->OnLost(index, plan.status());
}

bool Rig::Step() {
  if (!packets.empty()) {
    const Packet packet = std::move(packets.front());
    packets.pop_front();
    Deliver(packet);
  } else if (!device.empty()) {
    const auto copy = std::move(device.front());
    device.pop_front();
    copy();
  } else {
    return source.Pump();
  }
  return true;
}

void Rig::Run() {
  while (Step()) {
  }
}

v1::Frame& Rig::RunUntil(const std::function<bool(const v1::Frame&)>& wanted) {
  while (packets.empty() || !wanted(packets.front().frame)) {
    Require(Step(), "the wanted packet comes");
  }
  return packets.front().frame;
}

void Rig::Advance(Duration duration) {
  clock.now += duration;
  source.Tick();
  if (pull) pull->Tick();
}

bool Rig::Arrived() const {
  const int slots = to.shape().slots;
  const std::vector<int> table = LastPages<int>(to.shape());
  bool right = true;
  for (int token = 0; token < table.size() * slots; ++token) {
    for (const Cell& cell : to.cells()) {
      right &= to.Get(table[token / slots], token % slots, cell) ==
               (token < kTokens ? ValueOf(0, token, cell) : 0);
    }
  }
  return right;
}

void Rig::Close() {
  Run();
  Advance(core::kRemembered);
  Run();
  Advance(core::kRemembered);
  Require(!pull || result, "the pull is final");
  Require(ended.size() == offers_, "every offer is final");
  for (int i = 0; i < from.size(); ++i) source.RemovePeer(i);
  Require(source.idle() && source.plans() == 0, "the source holds nothing");
  const int others = to.shape().pages - LastPages<int>(to.shape()).size();
  for (int page = 0; page < others; ++page) {
    Require(to.IsJunk(page), "only the pull's pages are written");
  }
}

void Rig::Reply(core::PeerId peer, v1::Reply reply) {
  packets.push_back({static_cast<int>(peer)});
  *packets.back().frame.mutable_reply() = std::move(reply);
}

bool Rig::Send(const core::OutgoingChunk& chunk) {
  const auto pack = [this, chunk] {
    Require(!ended.contains(chunk.task.pool->id()),
            "a final offer is not read");
    packets.push_back({static_cast<int>(chunk.peer)});
    packets.back().frame.set_chunk(ChunkOf(chunk, [&](std::byte* payload) {
      plan::Copies copies;
      chunk.task.Pack(payload, copies);
      kernels::RunOnCpu(copies, kernels::Stores::kCached);
    }));
  };
  if (!late_copies) {
    pack();
    return true;
  }
  device.emplace_back([this, pack, chunk] {
    pack();
    source.OnPacked(chunk, absl::OkStatus());
  });
  return false;
}

void Rig::SendTable(const core::OutgoingChunk& chunk,
                    std::span<const int32_t> entries) {
  packets.push_back({static_cast<int>(chunk.peer)});
  packets.back().frame.set_chunk(ChunkOf(chunk, [&](std::byte* payload) {
    std::memcpy(payload, entries.data(), entries.size_bytes());
  }));
}

void Rig::OnFinal(uint64_t serial, OfferEnd end) {
  Require(ended.emplace(serial, end).second, "an offer is final once");
}

void Rig::Send(int index, v1::Request request) {
  packets.push_back({index});
  *packets.back().frame.mutable_request() = std::move(request);
}

bool Rig::Read(int index, const core::Task& task) {
  plan::Copies copies;
  task.Read(from[index].pool()->regions, copies);
  return Write(copies, task);
}

bool Rig::Unpack(int /*index*/, const core::Task& task,
                 const core::Chunk& chunk) {
  plan::Copies copies;
  task.Unpack(chunk.payload.data(), copies);
  return Write(copies, task);
}

bool Rig::Write(const plan::Copies& copies, const core::Task& task) {
  const auto run = [this, copies, keep = chunk_] {
    Require(!result, "a final pull is not written");
    kernels::RunOnCpu(copies, kernels::Stores::kCached);
  };
  if (!late_copies) {
    run();
    return true;
  }
  device.emplace_back([this, run, task] {
    run();
    pull->OnWritten(task, absl::OkStatus());
  });
  return false;
}

void Rig::OnFinal(absl::StatusOr<Report> outcome) {
  Require(!result, "a pull is final once");
  result = std::move(outcome);
}

void Rig::Release(int index) {
  Send(index,
       ReleaseRequest(tickets[index], to.shape().rank, to.shape().ranks));
}

}  // namespace kvferry::test
