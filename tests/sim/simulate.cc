// The kinds of schedule: a group of ranks under faults, a fleet around one
// process, frozen holders of slots, and a link under overload.
#include "tests/sim/simulate.h"

#include "agent/base/status.h"
#include "tests/sim/world.h"

namespace kvferry::sim {
namespace {

const std::set kEveryTransport = {Transport::kShm, Transport::kTcp,
                                  Transport::kGrpc};

test::PoolShape AnyLayout(Schedule& schedule) {
  return {
      .order = test::kEngineOrders[schedule.Below(test::kEngineOrders.size())],
      .dtype = schedule.OneIn(5) ? "float32" : "bfloat16",
      .slots = 1 + schedule.Below(3)};
}

// Prefill and decode ranks of any shapes, with a few requests while faults
// strike. Then service has to come back, on the best transport.
class Group {
 public:
  explicit Group(World& world) : world_(world), schedule_(world.schedule) {
    // Few kinds of fault, or the first would hide all the others.
    for (int kinds = schedule_.Below(5); kinds > 0; --kinds)
      schedule_.Add(
          static_cast<Fault>(schedule_.Below(static_cast<int>(Fault::kCount))));
    if (schedule_.faultless()) schedule_.Count("no fault");
    world.fabric.one_host = schedule_.OneIn(2);
    if (schedule_.Strikes(Fault::kSlowHandshake, 1))
      world.fabric.handshake = schedule_.Upto(3000);
    const int heads = 1 + schedule_.Below(2);
    const test::PoolShape layout = AnyLayout(schedule_);
    const std::vector<EngineSpec> sources = Ranks(layout, heads, 4);
    const bool joins = sources.size() <= 2 && schedule_.OneIn(4);
    if (joins) schedule_.Count("a prefix and a suffix");
    for (EngineSpec spec : sources) {
      if (joins) spec.range = EngineSpec::kPrefix;
      from_.push_back(world.AddPrefill(spec));
      spec.range = EngineSpec::kSuffix;
      if (joins) from_.push_back(world.AddPrefill(spec));
    }
    for (const EngineSpec& spec :
         Ranks(schedule_.OneIn(3) ? layout : AnyLayout(schedule_), heads, 2))
      to_.push_back(world.AddDecode(spec));

    // Most faults fall among the first requests, and some on idle connections.
    const int span = schedule_.OneIn(3) ? 4000 : 80;
    schedule_.calm = schedule_.now() + Millis(span) + 100ms;
    for (int left = 1 + schedule_.Below(kRequests); left > 0; --left)
      schedule_.After(schedule_.Upto(span / 2), [this] { StartRequest(); });
    for (int i = 0; i < from_.size() + to_.size(); ++i)
      schedule_.After(schedule_.Upto(span), [this, i] { Strike(i); });
    if (!schedule_.faultless())
      schedule_.At(
          schedule_.calm + (schedule_.Has(Fault::kPause) ? kLongestPause : 3s),
          [this] { Probe(0); });
  }

 private:
  static constexpr int kTokens = 6;
  static constexpr int kRequests = 3;
  static constexpr int kProbes = 6;
  static constexpr std::chrono::seconds kLongestPause{10};

  // One side's. With more tensor ranks than heads, neighbours hold copies.
  std::vector<EngineSpec> Ranks(test::PoolShape shape, int heads, int most) {
    const int tensor = 1 << schedule_.Below(most == 4 ? 3 : 2);
    const int stages = tensor * 2 <= most && schedule_.OneIn(4) ? 2 : 1;
    std::vector<EngineSpec> ranks;
    shape.total_heads = heads;
    shape.heads = std::max(1, heads / tensor);
    shape.token_ranks =
        schedule_.OneIn(2) ? 1 + schedule_.Below(most / tensor / stages) : 1;
    shape.token_block = 1 + schedule_.Below(3);
    if (shape.token_ranks > 1) schedule_.Count("token shards");
    shape.ranks = tensor * stages * shape.token_ranks;
    for (shape.rank = 0; shape.rank < shape.ranks; ++shape.rank) {
      shape.first_head = shape.rank % tensor * heads / tensor;
      if (stages == 2) shape.layers = {shape.rank / tensor % 2};
      shape.token_rank = shape.rank / tensor / stages;
      shape.mappable = !schedule_.OneIn(3);
      ranks.push_back({shape, kTokens, kRequests + kProbes, "", transports_,
                       schedule_.OneIn(2), schedule_.Below(9)});
    }
    return ranks;
  }

  void StartRequest() {
    Request request{.tokens = 1 + schedule_.Below(kTokens),
                    .named = schedule_.OneIn(2),
                    .must_succeed = schedule_.harmless()};
    if (schedule_.OneIn(4))
      request.first_token = schedule_.Below(request.tokens);
    if (schedule_.Strikes(Fault::kShortLease, 2))
      request.lease = 1ms + schedule_.Upto(70);
    if (!request.must_succeed) request.timeout = 5s;
    world_.Start(request, from_, to_);
  }

  void Strike(int index) {
    const int decode = index - from_.size();
    Engine& engine =
        decode < 0 ? static_cast<Engine&>(*from_[index]) : *to_[decode];
    if (schedule_.Strikes(Fault::kStall, 2)) engine.node().Stall();
    if (schedule_.Strikes(Fault::kDisconnect, 2)) engine.node().Disconnect();
    if (schedule_.Strikes(Fault::kVanish, 3)) engine.node().Vanish();
    if (schedule_.Strikes(Fault::kPause, 3))
      engine.thread().Pause(schedule_.Upto(Millis(kLongestPause).count()));
    if (schedule_.Strikes(Fault::kClosePool, 3)) engine.ClosePool();
    if (!schedule_.Strikes(Fault::kRestart, 3)) return;
    engine.Kill();
    schedule_.After(schedule_.Upto(1000),
                    [this, index, decode, spec = engine.spec()] {
                      schedule_.Count("restarted");
                      if (decode < 0) {
                        from_[index] = world_.AddPrefill(spec);
                      } else {
                        to_[decode] = world_.AddDecode(spec);
                      }
                    });
  }

  void Probe(int count) {
    if (std::ranges::any_of(from_, &Engine::closed) ||
        std::ranges::any_of(to_, &Engine::closed))
      return;
    const Duration handshake = world_.fabric.handshake;
    const Request& probe = world_.Start({.tokens = kTokens,
                                         .plain = true,
                                         .must_succeed = true,
                                         .timeout = 6s + handshake},
                                        from_, to_);
    const bool fell_back = schedule_.Has(Fault::kBrokenTransport) ||
                           schedule_.Has(Fault::kFailedMapping);
    if (!fell_back) return;
    if (count + 1 < kProbes)
      return schedule_.After(3s + handshake / 2,
                             [this, count] { Probe(count + 1); });
    schedule_.After(probe.timeout,
                    [this, &probe] { CheckBestWayIsBack(probe); });
  }

  void CheckBestWayIsBack(const Request& probe) {
    const Transport best =
        *(world_.fabric.one_host ? transports_.begin()
                                 : transports_.upper_bound(Transport::kShm));
    for (const Report& report : probe.reports)
      schedule_.Check(report.transport == Name(best),
                      "the best transport comes back");
    for (Decode* decode : to_) {
      schedule_.Check(schedule_.Has(Fault::kRestart) ||
                          decode->node().failed_mappings.empty(),
                      "a failed mapping is tried again");
    }
  }

  World& world_;
  Schedule& schedule_;
  const std::set<Transport> transports_ =
      schedule_.OneIn(6) ? std::set{Transport::kGrpc} : kEveryTransport;
  std::vector<Prefill*> from_;
  std::vector<Decode*> to_;
};

// One process, and peers that all pull from it, or that it pulls from.
class Star {
 public:
  Star(World& world, int peers, EngineSpec spec) : world_(world) {
    const bool hub_is_source = world.schedule.OneIn(2);
    const int all = spec.requests;
    for (int i = 0; i < peers; ++i) {
      spec.requests = hub_is_source ? all : (all + peers - 1) / peers;
      if (i == 0 || !hub_is_source) from_.push_back(world.AddPrefill(spec));
      spec.requests = hub_is_source ? (all + peers - 1) / peers : all;
      if (i == 0 || hub_is_source) to_.push_back(world.AddDecode(spec));
    }
    hub = hub_is_source ? static_cast<Engine*>(from_[0]) : to_[0];
  }

  // With the next peer.
  Request& Start(const Request& request) {
    ++turn_;
    return world_.Start(request, {from_[turn_ % from_.size()]},
                        {to_[turn_ % to_.size()]});
  }

  Engine* hub;

 private:
  World& world_;
  std::vector<Prefill*> from_;
  std::vector<Decode*> to_;
  size_t turn_ = 0;
};

// The hub of 64 peers pauses for 10 s, while requests go on.
void Fleet(World& world) {
  constexpr int kPeers = 64;
  constexpr int kRequests = 3 * kPeers;
  Schedule& schedule = world.schedule;
  schedule.Count("64 peers and a pause");
  schedule.Add(Fault::kPause);
  world.fabric.one_host = schedule.OneIn(2);
  if (schedule.OneIn(2)) world.fabric.handshake = schedule.Upto(1500);
  Star star(
      world, kPeers,
      {{.mappable = schedule.OneIn(2)}, 2, kRequests, "", kEveryTransport});
  const Time resumed = schedule.now() + schedule.Upto(3000) + 10s;
  schedule.At(resumed - 10s, [&] { star.hub->thread().Pause(10s); });
  for (int i = 0; i < kRequests; ++i) {
    schedule.At(Time() + (resumed - Time()) * i / kRequests, [&] {
      star.Start({.tokens = 2, .plain = true, .must_succeed = true});
    });
  }
  schedule.Run();
  for (const Request& request : world.requests) {
    schedule.Check(request.ended < resumed + 2s + world.fabric.handshake,
                   "service is back within 2 s of a pause");
  }
  int dials = 0;
  for (Decode& decode : world.decodes) dials += decode.node().dials;
  schedule.Check(dials <= 7 * kPeers, "a pause brings no storm of dials");
}

// Eight pullers freeze while they hold slots.
void FrozenHolders(World& world) {
  constexpr int kFrozen = 8;
  constexpr int kTokens = 96;
  Schedule& schedule = world.schedule;
  schedule.Count("8 frozen holders of slots");
  schedule.Add(Fault::kPause);
  world.fabric.one_host = true;
  const EngineSpec spec{{.slots = 16},   kTokens,           kFrozen + 2, "",
                        kEveryTransport, schedule.OneIn(2), /*slots=*/64};
  Prefill* source = world.AddPrefill(spec);
  for (int i = 0; i < kFrozen; ++i) {
    Decode* frozen = world.AddDecode(spec);
    frozen->node().on_fetch = [frozen] { frozen->thread().Pause(20s); };
    schedule.After(i * 50ms, [=, &world] {
      world.Start({.tokens = kTokens, .plain = true, .must_succeed = true},
                  {source}, {frozen});
    });
  }
  Decode* ninth = world.AddDecode(spec);
  const auto pull = [&] {
    world.Start(
        {.tokens = kTokens, .plain = true, .must_succeed = true, .timeout = 1s},
        {source}, {ninth});
  };
  schedule.After(1s, pull);
  schedule.After(9s, [&] {
    schedule.Check(ninth->stats().at("staged_bytes") == 0,
                   "frozen pullers hold every slot");
    pull();
  });
  schedule.Run();
  schedule.Check(ninth->stats().at("staged_bytes") > 0,
                 "the slots of silent pullers are taken back");
}

// The hub's link is asked for 1.5 times what it can carry, at once or for a
// time.
void Overload(World& world) {
  constexpr int kTokens = 96;
  constexpr int kTokenBytes = 64;
  constexpr int kPerTimeout = 24;
  constexpr Duration kTimeout = 6s;
  constexpr Duration kEach = kTimeout / kPerTimeout;
  Schedule& schedule = world.schedule;
  const int peers = std::array{1, 4, 36}[schedule.Below(3)];
  const bool lasting = schedule.OneIn(2);
  const int count = kPerTimeout * 3 / 2 * (lasting ? 3 : 1);
  Star star(world, peers,
            {{.slots = 16}, kTokens, count + 1, "", {Transport::kTcp}});
  star.hub->node().byte_time = kEach / (kTokens * kTokenBytes);
  for (Prefill& prefill : world.prefills)
    prefill.node().flow = {core::kChunkHeaderBytes + 128, /*window=*/4};
  for (int i = 0; i < count; ++i) {
    schedule.After(lasting ? i * kEach * 2 / 3 : Duration(), [&] {
      star.Start({.tokens = kTokens, .plain = true, .timeout = kTimeout});
    });
  }
  schedule.After(schedule.Upto(4000), [&] {
    // Many peers fill the link's queue with their windows.
    star.Start({.tokens = 1,
                .plain = true,
                .must_succeed = true,
                .timeout = peers == 1 ? kEach : kTimeout / 2});
  });
  schedule.Run();
  const int in_time =
      std::ranges::count_if(world.requests, [](const Request& one) {
        return one.tokens == kTokens && !one.reports.empty();
      });
  const int possible = kPerTimeout * (lasting ? 4 : 1);
  const std::string name =
      Cat(lasting ? "lasting overload" : "a burst", " from ",
          peers == 1 ? "one peer" : "many peers");
  schedule.Count(name);
  schedule.Trace(Cat(in_time, " of ", possible, " in time, with ", peers,
                     " peers and the hub ", star.hub->spec().host));
  schedule.Check(2 * in_time >= possible,
                 Cat("half of what could end in time does, in ", name));
}

}  // namespace

std::string Simulate(uint64_t seed, Tally& tally, bool trace) {
  auto world = std::make_unique<World>(seed, tally, trace);
  if (seed % 400 == 0) {
    Fleet(*world);
  } else if (seed % 400 == 50) {
    FrozenHolders(*world);
  } else if (seed % 100 == 0) {
    Overload(*world);
  } else {
    Group group(*world);
    world->schedule.Run();
  }
  world->Finish();
  std::string broken = world->schedule.broken();
  // Agents that stopped halfway are not fit to be destroyed.
  if (!broken.empty()) (new std::unique_ptr<World>)->swap(world);
  return broken;
}

}  // namespace kvferry::sim
