// What must hold on every path, through the public API, real gRPC and real UCX.
#include <openssl/crypto.h>

#include <gmock/gmock.h>

#include <deque>
#include <filesystem>

#include <future>
#include "tests/agent/rig.h"

namespace kvferry::test {
namespace {

using testing::HasSubstr;

constexpr int64_t kLargeTokens = 1000;

class EveryPath : public testing::TestWithParam<Path> {
 protected:
  const Path& path = GetParam();
  Agent prefill = AgentFor(path);
  Agent decode = AgentFor(path);
};

INSTANTIATE_TEST_SUITE_P(, EveryPath, testing::ValuesIn(Paths()),
                         testing::PrintToStringParamName());

// The ranks of one side, in a random layout. More ranks than heads hold copies.
std::deque<TestPool> RandomRanks(const Agent& agent, Home home, int64_t dim,
                                 std::mt19937& random) {
  Spec spec{.ranks = 1 << random() % 4};
  const int64_t slots = std::array{1, 3, 16, 128}[random() % 4];
  spec.shape = {3, 2, 200 / slots + 2, slots, std::max(4 / spec.ranks, 1), dim};
  std::shuffle(spec.order.begin(), spec.order.end() - random() % 2, random);
  std::deque<TestPool> ranks;
  for (spec.rank = 0; spec.rank < spec.ranks; ++spec.rank) {
    spec.first_head = spec.rank * 4 / spec.ranks;
    ranks.emplace_back(agent, home, spec);
  }
  return ranks;
}

TEST_P(EveryPath, RandomPoolsArriveExactly) {
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int64_t dim = std::array{1, 8, 40}[random() % 3];
    const int64_t tokens = 1 + random() % 200;
    const int64_t skip = random() % 2 * (random() % tokens);
    const auto sources = RandomRanks(prefill, path.source, dim, random);
    std::vector<Offer> offers;
    std::vector<std::string> tickets;
    for (const TestPool& source : sources) {
      offers.push_back(source.ComputeAndOffer(tokens));
      tickets.push_back(offers.back().ticket());
    }
    for (const auto& to : RandomRanks(decode, path.destination, dim, random)) {
      const Report report =
          Must(to.Pull(tickets, {.skip_tokens = skip}).Wait());
      // There the size decides between slots and the link.
      if (path.name != "unexportable") {
        EXPECT_EQ(report.transport, path.reported);
      }
      ASSERT_TRUE(to.Contents() == to.Expected(skip, tokens));
    }
    for (const Offer& offer : offers)
      EXPECT_EQ(offer.Wait(), OfferEnd::kReleased);
  }
  for (const char* held : {"plans", "mappings", "offers", "pulls"}) {
    EXPECT_TRUE(Eventually([&] {
      return prefill.GetStats()[held] + decode.GetStats()[held] == 0;
    })) << held;
  }
}

TEST_P(EveryPath, OnlyRegistrationAllocatesStaging) {
  const TestPool from(prefill, path.source, kLarge);
  const TestPool to(decode, path.destination, kLarge);
  const int64_t allocations = StagingAllocations();
  Must(to.Pull({from.ComputeAndOffer(kLargeTokens).ticket()}).Wait());
  EXPECT_EQ(StagingAllocations(), allocations);
}

TEST_P(EveryPath, NothingIsWrittenAfterACancel) {
  const TestPool from(prefill, path.source, kLarge);
  const TestPool to(decode, path.destination, kLarge);
  const Offer offer = from.ComputeAndOffer(kLargeTokens);
  const TestPool beside(decode, path.destination, kLarge);
  const std::vector untouched = to.Contents();
  for (int delay = 0; delay < 3000; delay += 500) {
    const Transfer transfer = to.Pull({offer.ticket()}, {.keep = true});
    std::this_thread::sleep_for(std::chrono::microseconds(delay));
    transfer.Cancel();
    const absl::Status status = transfer.Wait().status();
    EXPECT_TRUE(status.ok() || absl::IsCancelled(status)) << status;
    to.Fill(TestPool::kSentinel);
    // Whatever was on its way has arrived before a whole later pull has.
    Must(beside.Pull({offer.ticket()}, {.keep = true}).Wait());
    ASSERT_TRUE(to.Contents() == untouched);
  }
  EXPECT_TRUE(beside.Contents() == beside.Expected(0, kLargeTokens));
}

TEST_P(EveryPath, ARevokeNeverLetsOverwrittenPagesPass) {
  const TestPool from(prefill, path.source, kLarge);
  const TestPool to(decode, path.destination, kLarge);
  const std::vector expected = to.Expected(0, kLargeTokens);
  for (int delay = 0; delay < 4000; delay += 800) {
    const Offer offer = from.ComputeAndOffer(kLargeTokens);
    const Transfer transfer = to.Pull({offer.ticket()});
    std::this_thread::sleep_for(std::chrono::microseconds(delay));
    offer.Revoke();
    offer.Wait();
    // A GPU's read in place races with this by design, and is then refused.
    if (path.reported != "cuda-ipc") from.Fill(0x1111);
    const absl::Status status = transfer.Wait().status();
    EXPECT_TRUE(status.ok() ? to.Contents() == expected
                            : absl::IsAborted(status))
        << status;
  }
}

TEST_P(EveryPath, ClosingEitherAgentEndsWorkInFlight) {
  for (const bool source_closes : {true, false}) {
    const Agent other = AgentFor(path);
    const TestPool from(source_closes ? other : prefill, path.source, kLarge);
    const TestPool to(source_closes ? decode : other, path.destination, kLarge);
    const Offer offer = from.ComputeAndOffer(kLargeTokens, {.ready_layers = 3});
    const Transfer transfer = to.Pull({offer.ticket()});
    EXPECT_TRUE(Must(transfer.WaitLayer(0)));
    other.Close();
    EXPECT_FALSE(transfer.Wait().ok());
    EXPECT_EQ(offer.Wait(),
              source_closes ? OfferEnd::kRevoked : OfferEnd::kReleased);
  }
  EXPECT_TRUE(Eventually([&] {
    return prefill.GetStats()["peers"] + decode.GetStats()["peers"] == 0;
  }));
}

TEST_P(EveryPath, LayersArriveAsTheyAreMarkedReady) {
  const TestPool from(prefill, path.source);
  const TestPool to(decode, path.destination);
  from.Compute(40);
  const Transfer transfer =
      to.Pull({Must(Ticket(from.pool.issuer(), "early"))});
  const Offer offer = Must(from.pool.Offer(
      {.pages = from.table, .tokens = 40, .name = "early", .ready_layers = 0}));
  for (const int layer : {0, 1}) {
    EXPECT_FALSE(Must(transfer.WaitLayer(layer, absl::Milliseconds(30))));
    EXPECT_TRUE(offer.MarkReady(layer + 1).ok());
    EXPECT_TRUE(Must(transfer.WaitLayer(layer)));
  }
  Must(transfer.Wait());
  EXPECT_EQ(to.Contents(), to.Expected(0, 40));
}

TEST_P(EveryPath, ManyThreadsShareOneAgent) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      const TestPool from(prefill, path.source);
      const TestPool to(decode, path.destination);
      for (int tokens = 1; tokens < 200; tokens += 20) {
        const Offer offer = from.ComputeAndOffer(tokens);
        Must(to.Pull({offer.ticket()}).Wait());
        EXPECT_EQ(offer.Wait(), OfferEnd::kReleased);
        EXPECT_TRUE(to.Contents() == to.Expected(0, tokens));
        decode.Finished();
      }
    });
  }
}

class OnGpus : public testing::Test {
 protected:
  static constexpr absl::Duration kAWhile = absl::Milliseconds(100);

  Agent prefill = AgentFor({.transports = {"shm", "cuda-ipc"}});
  Agent decode = AgentFor({.transports = {"shm", "cuda-ipc"}});
  const TestPool from{prefill, Home::kGpu};
  const TestPool to{decode, Home::kGpu};
};

TEST_F(OnGpus, PagesAreTouchedOnlyAfterTheEnginesStreams) {
  for (const bool source_first : {true, false}) {
    const TestStream computing;
    const TestStream zeroing;
    to.Fill(TestPool::kSentinel);
    const Offer offer =
        from.ComputeAndOffer(48, {.stream = computing.handle()});
    const Transfer transfer =
        to.Pull({offer.ticket()}, {.stream = zeroing.handle()});
    (source_first ? computing : zeroing).Finish();
    EXPECT_FALSE(transfer.WaitFor(kAWhile));
    EXPECT_EQ(to.Contents(), to.Expected(0, 0));
    (source_first ? zeroing : computing).Finish();
    Must(transfer.Wait());
    EXPECT_EQ(to.Contents(), to.Expected(0, 48));
  }
}

TEST_F(OnGpus, WithNoStreamGivenPagesWaitForTheDefaultOne) {
  const TestStream idle;
  for (const bool at_source : {true, false}) {
    const TestStream busy(/*is_default=*/true);
    const Stream given = idle.handle();
    idle.Finish();
    to.Fill(TestPool::kSentinel);
    const Offer offer =
        from.ComputeAndOffer(48, {.stream = at_source ? Stream() : given});
    const Transfer transfer =
        to.Pull({offer.ticket()}, {.stream = at_source ? given : Stream()});
    EXPECT_FALSE(transfer.WaitFor(kAWhile));
    EXPECT_EQ(to.Contents(), to.Expected(0, 0));
    busy.Finish();
    Must(transfer.Wait());
    EXPECT_EQ(to.Contents(), to.Expected(0, 48));
  }
}

TEST_F(OnGpus, ACancelWaitsForQueuedKernels) {
  const Offer offer = from.ComputeAndOffer(48);
  std::optional<GpuPause> pause(std::in_place);
  const Transfer transfer = to.Pull({offer.ticket()});
  GpuPause::AwaitWork();
  transfer.Cancel();
  EXPECT_FALSE(transfer.WaitFor(kAWhile));
  pause.reset();
  EXPECT_TRUE(absl::IsCancelled(transfer.Wait().status()));
}

TEST_F(OnGpus, ARevokeWaitsForKernelsThatPack) {
  const Offer offer = from.ComputeAndOffer(48);
  std::optional<GpuPause> pause(std::in_place);
  const Transfer transfer = to.Pull({offer.ticket()}, {.verify = true});
  GpuPause::AwaitWork();
  offer.Revoke();
  EXPECT_FALSE(offer.WaitFor(kAWhile));
  pause.reset();
  EXPECT_EQ(offer.Wait(), OfferEnd::kRevoked);
  transfer.Wait().IgnoreError();
}

TEST_F(OnGpus, AFailedKernelFailsThePull) {
  for (const bool streamed : {false, true}) {
    const Offer offer = from.ComputeAndOffer(48);
    std::optional<GpuPause> pause(std::in_place, /*fail=*/true);
    const Transfer transfer = to.Pull({offer.ticket()}, {.verify = streamed});
    GpuPause::AwaitWork();
    pause.reset();
    EXPECT_THAT(transfer.Wait().status().ToString(), HasSubstr("off the bus"));
    EXPECT_EQ(offer.Wait(), OfferEnd::kReleased);
  }
}

TEST_F(OnGpus, ASlowMappingHoldsUpNothingElse) {
  const Offer offer = from.ComputeAndOffer(48);
  const TestPool streamed(decode, Home::kGpu);
  std::optional<MapPause> pause(std::in_place);
  const Transfer cancelled = to.Pull({offer.ticket()}, {.keep = true});
  MapPause::AwaitCall();
  const Transfer waiting = to.Pull({offer.ticket()}, {.keep = true});
  Must(streamed.Pull({offer.ticket()}, {.verify = true, .keep = true}).Wait());
  cancelled.Cancel();
  EXPECT_TRUE(absl::IsCancelled(cancelled.Wait().status()));
  EXPECT_FALSE(waiting.Done());
  pause.reset();
  EXPECT_EQ(Must(waiting.Wait()).transport, "cuda-ipc");
  EXPECT_EQ(to.Contents(), to.Expected(0, 48));
  EXPECT_EQ(decode.GetStats()["mappings"], 1);
  offer.Revoke();
}

TEST_F(OnGpus, APoolThatClosesWhileItIsMappedFailsThePull) {
  const MapPause pause;
  const Transfer transfer = to.Pull({from.ComputeAndOffer(48).ticket()});
  MapPause::AwaitCall();
  from.pool.Close();
  EXPECT_TRUE(absl::IsAborted(transfer.Wait().status()));
  EXPECT_EQ(decode.GetStats()["mappings"], 0);
}

TEST_F(OnGpus, AMappingOutlivesItsSourceUntilTheKernelsHaveEnded) {
  Must(to.Pull({from.ComputeAndOffer(48).ticket()}).Wait());
  std::optional<GpuPause> pause(std::in_place);
  const Transfer transfer = to.Pull({from.ComputeAndOffer(48).ticket()});
  GpuPause::AwaitWork();
  prefill.Close();
  EXPECT_TRUE(Eventually([&] { return decode.GetStats()["peers"] == 0; }));
  pause.reset();
  const absl::Status status = transfer.Wait().status();
  EXPECT_TRUE(absl::IsUnavailable(status) || absl::IsAborted(status)) << status;
}

TEST_F(OnGpus, MemoryThatCannotBeSharedStreamsWithAWarningThatSaysWhy) {
  testing::internal::CaptureStderr();
  const TestPool unexportable(prefill, Home::kPrivateGpu);
  {
    const MapPause failing(/*fail=*/true);
  }
  for (const TestPool* source : {&unexportable, &from}) {
    const Offer offer = source->ComputeAndOffer(48);
    EXPECT_EQ(Must(to.Pull({offer.ticket()}).Wait()).transport, "shm");
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(HasSubstr("cudaMallocAsync"),
                             HasSubstr("peer access is not supported")));
}

TEST_F(OnGpus, ClosingAPoolWaitsUntilItsPullersHaveUnmappedIt) {
  Must(to.Pull({from.ComputeAndOffer(48).ticket()}).Wait());
  std::optional<GpuPause> pause(std::in_place);
  const Transfer transfer = to.Pull({from.ComputeAndOffer(48).ticket()});
  GpuPause::AwaitWork();
  auto closed = std::async(std::launch::async, [&] { from.pool.Close(); });
  EXPECT_EQ(closed.wait_for(absl::ToChronoMilliseconds(kAWhile)),
            std::future_status::timeout);
  pause.reset();
  closed.get();
  EXPECT_EQ(decode.GetStats()["mappings"], 0);
}

TEST_F(OnGpus, EachPairOfGpusHasItsOwnLink) {
  const TestPool second(prefill, Home::kGpu, {.rank = 1, .ranks = 2});
  for (const TestPool* source : {&from, &second, &from})
    Must(to.Pull({source->ComputeAndOffer(48).ticket()}).Wait());
  EXPECT_EQ(decode.GetStats()["peers"], 2);
}

TEST_F(OnGpus, ABorrowNamesTheGpuThatHoldsThePool) {
  const Offer offer = from.ComputeAndOffer(20);
  const Borrowed loan = Must(decode.Borrow(offer.ticket(), {.model = "model"}));
  EXPECT_EQ(loan.parts().at(1).layers.at(1).location,
            (Location{Location::Kind::kCuda, 1}));
  EXPECT_THAT(loan.pages(), testing::ElementsAre(from.table[0], from.table[1]));
  EXPECT_TRUE(loan.Close().ok());
  EXPECT_EQ(offer.Wait(), OfferEnd::kReleased);
}

TEST_F(OnGpus, ASnapshotGoesThroughStaging) {
  const std::string path =
      testing::TempDir() + std::to_string(getpid()) + ".hrry";
  from.Compute(40);
  ASSERT_EQ(from.pool.Save(path, {from.table, 40}), absl::OkStatus());
  EXPECT_EQ(Must(to.pool.Load({&path, 1}, {to.table})).tokens, 40);
  EXPECT_EQ(to.Contents(), to.Expected(0, 40));
  EXPECT_EQ(std::remove(path.c_str()), 0);
}

TEST(WithoutRdmaDevices, RdmaIsSkippedQuietlyUnlessItIsRequired) {
  if (std::filesystem::exists("/dev/infiniband")) GTEST_SKIP() << "it has one";
  const TestPool from(AgentFor({.transports = {"rdma", "tcp"}}), Home::kHeap);
  const Offer offer = from.ComputeAndOffer(40);
  const auto pull = [&](const Path& path) {
    const TestPool to(AgentFor(path), Home::kHeap);
    return to.Pull({offer.ticket()}, {.keep = true}).Wait();
  };
  testing::internal::CaptureStderr();
  EXPECT_EQ(Must(pull({.transports = {"rdma", "tcp"}})).transport, "tcp");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::Not(HasSubstr("warning")));
  EXPECT_THAT(pull({.transports = {"rdma"}}).status().ToString(),
              HasSubstr("rdma failed: there is no RDMA device"));
  offer.Revoke();
}

TEST(Exit, ClosesOpenAgentsBeforeOpenSslEnds) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave_one_open = [] {
    static const TestPool* const pool =
        new TestPool(AgentFor({.transports = {"tcp"}}), Home::kHeap);
    static const Offer* const offer = new Offer(pool->ComputeAndOffer(40));
    OPENSSL_atexit([] { std::cerr << (offer->Done() ? "closed" : "open"); });
    std::exit(0);
  };
  EXPECT_EXIT(leave_one_open(), testing::ExitedWithCode(0), "closed");
}

TEST(Handles, KeepTheirAgentsUntilTheyEnd) {
  const Path path = Paths().front();
  const Offer offer = TestPool(AgentFor(path), Home::kHeap).ComputeAndOffer(40);
  const Transfer transfer =
      TestPool(AgentFor(path), Home::kHeap).Pull({offer.ticket()});
  EXPECT_EQ(Must(transfer.Wait()).bytes, 40 * 2 * 2 * 4 * 8 * 2);
  EXPECT_EQ(offer.Wait(), OfferEnd::kReleased);
}

}  // namespace
}  // namespace kvferry::test
