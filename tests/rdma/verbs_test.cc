// The rdma transport on real verbs, between two processes. It runs only in the
// guest that tests/rdma/guest starts.
#include <gmock/gmock.h>
#include <ucp/api/ucp.h>

#include <deque>
#include <filesystem>

#include "tests/rdma/prefill.h"

namespace kvferry::test {
namespace {

using testing::HasSubstr;

constexpr char kPullerAccepts[] = "/proc/sys/net/ipv4/conf/rail0/accept_local";
// One page more than the source, so that the two block tables differ.
constexpr Spec kDestination = {.shape = {2, 2, 65, 16, 4, 256}};

// While it lives, packets to the puller's NIC vanish without a sign.
struct Cut {
  Cut() { std::ofstream(kPullerAccepts) << 0; }
  ~Cut() { std::ofstream(kPullerAccepts) << 1; }
};

// This process's stderr. GoogleTest's own capture needs a writable /tmp.
struct OwnLog : Transcript {
  OwnLog() { dup2(fd, STDERR_FILENO); }
  ~OwnLog() { dup2(STDOUT_FILENO, STDERR_FILENO); }
};

Agent RdmaAgent() {
  InstallTestGpu();
  return Must(Agent::Create(
      {.transports = {{"rdma"}}, .staging_bytes = kStagingBytes}));
}

// Pages of 4 tokens, so that a pull converts.
constexpr Spec kConverted = {.shape = {2, 2, 256, 4, 4, 256}};

// A `kvferry serve` on this process's NICs.
struct Sidecar {
  Sidecar() {
    std::array<std::string, 8> words = {KVFERRY_BUILD_DIR "/bin/kvferry",
                                        "serve",
                                        "--socket",
                                        socket,
                                        "--transports",
                                        "rdma",
                                        "--staging-bytes",
                                        "16MiB"};
    std::array<char*, words.size() + 1> arguments = {};
    std::ranges::transform(words, arguments.begin(),
                           [](std::string& word) { return word.data(); });
    EXPECT_EQ(posix_spawn(&pid, arguments[0], nullptr, nullptr,
                          arguments.data(), environ),
              0);
    EXPECT_TRUE(Eventually([&] { return std::filesystem::exists(socket); }));
  }
  Sidecar(const Sidecar&) = delete;
  ~Sidecar() {
    kill(pid, SIGTERM);
    waitpid(pid, nullptr, 0);
  }

  const std::string socket = "/dev/shm/sidecar.sock";
  pid_t pid = 0;
};

class Verbs : public testing::Test {
 protected:
  // The two processes are at the two ends of the cable.
  explicit Verbs(const char* source = "rxe1:1", const char* puller = "rxe0:1")
      : prefill(source) {
    setenv("UCX_NET_DEVICES", puller, 1);
  }

  // Whether the pull's bytes came by gets, and so were not unpacked here.
  bool PullsByGets(const TestPool& pool, const PullOptions& options) {
    const int64_t before = Unpacked();
    const Report report = Must(pool.Pull({prefill.Offer()}, options).Wait());
    EXPECT_EQ(report.transport, "rdma");
    return Unpacked() == before;
  }

  int64_t Unpacked() const {
    Stats stats = decode.GetStats();
    return stats["byte_copy_bytes"] + stats["relayout_bytes"];
  }

  // Pulls stream until both pools are registered.
  void AwaitGets(const TestPool& pool) {
    for (int pulls = 0; !PullsByGets(pool, {.tokens = 1}); ++pulls) {
      if (pulls == 200) throw std::runtime_error("pulls go on streaming");
    }
    pool.Fill(TestPool::kSentinel);
  }

  // Pulls stream until both sides' slots are registered.
  static void AwaitSlots(const Agent& agent, const TestPool& pool,
                         const std::function<std::string()>& offer) {
    for (int pulls = 0; agent.GetStats()["staged_bytes"] == 0; ++pulls) {
      if (pulls == 200) throw std::runtime_error("pulls go on streaming");
      Must(pool.Pull({offer()}, {.tokens = 160}).Wait());
    }
    pool.Fill(TestPool::kSentinel);
  }

  // Returns once the first bytes have landed.
  Transfer StartGets(int ready_layers = 2) {
    AwaitGets(to);
    const Transfer transfer = to.Pull({prefill.Offer(ready_layers)});
    EXPECT_TRUE(Eventually([&] { return to.Touched(); }));
    return transfer;
  }

  // Longer than a NIC waits before it sends a lost request again.
  void ExpectNoLateWrite() {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    EXPECT_TRUE(std::ranges::all_of(to.Contents(), [](uint16_t value) {
      return value == TestPool::kSentinel;
    }));
  }

  void ExpectAWholePullByGets() {
    AwaitGets(to);
    EXPECT_TRUE(PullsByGets(to, {}));
    EXPECT_TRUE(to.Contents() == to.Expected(0, kTokens));
  }

  Prefill prefill;
  Agent decode = RdmaAgent();
  const TestPool to{decode, Home::kHeap, kDestination};
};

TEST_F(Verbs, LongPiecesComeByGets) {
  ExpectAWholePullByGets();
  to.Fill(TestPool::kSentinel);
  EXPECT_TRUE(PullsByGets(to, {.tokens = 90, .skip_tokens = 21}));
  EXPECT_TRUE(to.Contents() == to.Expected(21, 90));
  EXPECT_EQ(decode.GetStats()["mappings"], 1);
  EXPECT_EQ(prefill.log.Count("warning"), 0);
}

TEST_F(Verbs, SmallAndVerifiedPullsStream) {
  AwaitGets(to);
  EXPECT_FALSE(PullsByGets(to, {.verify = true}));
  EXPECT_TRUE(to.Contents() == to.Expected(0, kTokens));

  const Spec one_head = {.shape = {2, 2, 9, 16, 1, 256}, .first_head = 2};
  const Spec long_pieces = {.shape = {2, 2, 9, 16, 4, 256}};
  const OwnLog log;
  for (const auto& [home, spec] :
       {std::pair(Home::kHeap, one_head), {Home::kGpu, long_pieces}}) {
    const TestPool pool(decode, home, spec);
    for (int pull = 0; pull < 3; ++pull) {
      EXPECT_FALSE(PullsByGets(pool, {.tokens = 100}));
    }
    EXPECT_TRUE(pool.Contents() == pool.Expected(0, 100));
  }
  EXPECT_EQ(log.Count("instead of using gets: this UCX has no CUDA"), 1);
  EXPECT_GT(ContextsEntered(), 0);
}

TEST_F(Verbs, AConversionIsStaged) {
  const TestPool pool(decode, Home::kHeap, kConverted);
  AwaitSlots(decode, pool, [&] { return prefill.Offer(); });
  const int64_t before = decode.GetStats()["staged_bytes"];
  const Report report = Must(pool.Pull({prefill.Offer()}).Wait());
  EXPECT_EQ(decode.GetStats()["staged_bytes"] - before, report.bytes);
  EXPECT_TRUE(pool.Contents() == pool.Expected(0, kTokens));
}

TEST_F(Verbs, GpusWithoutGpuDirectStageThroughPinnedMemory) {
  const Agent source = RdmaAgent();
  const TestPool from(source, Home::kGpu, kLongPieces);
  const TestPool pool(decode, Home::kGpu, kConverted);
  from.Compute(kTokens);
  const auto offer = [&] {
    return Must(from.pool.Offer({.pages = from.table,
                                 .tokens = kTokens,
                                 .lease = absl::Minutes(5)}))
        .ticket();
  };
  AwaitSlots(decode, pool, offer);
  const auto copied = [&] {
    return source.GetStats()["cpu_copy_bytes"] +
           decode.GetStats()["cpu_copy_bytes"];
  };
  const int64_t before = copied();
  EXPECT_EQ(Must(pool.Pull({offer()}).Wait()).transport, "rdma");
  EXPECT_TRUE(pool.Contents() == pool.Expected(0, kTokens));
  EXPECT_EQ(copied(), before);
}

TEST_F(Verbs, AStuckStagedReadDoesNotHoldThePull) {
  const TestPool pool(decode, Home::kHeap, kConverted);
  AwaitSlots(decode, pool, [&] { return prefill.Offer(); });
  const Transfer transfer = pool.Pull({prefill.Offer()});
  EXPECT_TRUE(Eventually([&] { return pool.Touched(); }));
  const Cut cut;
  transfer.Cancel();
  EXPECT_TRUE(transfer.WaitFor(absl::Seconds(2)));
}

// A puller whose GPU is stuck keeps its own slots, and so the source's.
TEST_F(Verbs, AFrozenHolderLosesItsSlotsAndNeverTakesTheNextRequestsBytes) {
  std::deque<Agent> holders;
  std::deque<TestPool> pools;
  // One for each of the source's slots. Fewer may leave one free, and then
  // nobody has to give any up.
  for (int i = 0; i < 4; ++i) {
    const Agent& holder = holders.emplace_back(RdmaAgent());
    AwaitSlots(holder, pools.emplace_back(holder, Home::kGpu, kConverted),
               [&] { return prefill.Offer(); });
  }
  const TestPool live(decode, Home::kHeap, kConverted);
  AwaitSlots(decode, live, [&] { return prefill.Offer(); });

  std::optional<GpuPause> pause(std::in_place);
  std::vector<Transfer> stuck;
  stuck.reserve(pools.size());
  for (const TestPool& pool : pools)
    stuck.push_back(pool.Pull({prefill.Offer()}));
  EXPECT_TRUE(Eventually([&] {
    Must(live.Pull({prefill.Offer()}, {.tokens = 160}).Wait());
    return prefill.log.Count("holds slots and is silent") > 0;
  }));
  Must(live.Pull({prefill.Offer()}).Wait());
  pause.reset();
  for (size_t i = 0; i < stuck.size(); ++i) {
    Must(stuck[i].Wait());
    EXPECT_TRUE(pools[i].Contents() == pools[i].Expected(0, kTokens));
  }
}

// Its pools lie in several allocations, which it maps in no order of address.
TEST_F(Verbs, ASidecarReadsAndServesPoolsOfSeveralAllocations) {
  const Sidecar sidecar;
  const Agent engine = Must(Agent::Create({.sidecar = sidecar.socket}));
  const TestPool attached(engine, Home::kScattered, kDestination);
  const auto by_gets = [](const Agent& agent, const TestPool& pool,
                          const std::function<std::string()>& offer) {
    return Eventually([&] {
             const int64_t before = agent.GetStats()["cpu_copy_bytes"];
             Must(pool.Pull({offer()}, {.tokens = 100}).Wait());
             return agent.GetStats()["cpu_copy_bytes"] == before;
           }) &&
           pool.Contents() == pool.Expected(0, 100);
  };
  EXPECT_TRUE(by_gets(engine, attached, [&] { return prefill.Offer(); }));
  setenv("UCX_NET_DEVICES", "rxe1:1", 1);
  EXPECT_TRUE(by_gets(decode, to, [&] {
    return Must(attached.pool.Offer({.pages = attached.table, .tokens = 100}))
        .ticket();
  }));
}

TEST_F(Verbs, NothingIsWrittenAfterACancel) {
  const Transfer transfer = StartGets(/*ready_layers=*/1);
  transfer.Cancel();
  EXPECT_TRUE(absl::IsCancelled(transfer.Wait().status()));
  to.Fill(TestPool::kSentinel);
  ExpectNoLateWrite();
  ExpectAWholePullByGets();
}

TEST_F(Verbs, ACancelWaitsForGetsThatTheNetworkHolds) {
  const Transfer transfer = StartGets();
  {
    const Cut cut;
    transfer.Cancel();
    EXPECT_FALSE(transfer.WaitFor(absl::Seconds(1)));
    EXPECT_TRUE(absl::IsCancelled(transfer.Wait().status()));
    to.Fill(TestPool::kSentinel);
  }
  ExpectNoLateWrite();
  ExpectAWholePullByGets();
}

TEST_F(Verbs, ARevokeNeverLetsOverwrittenPagesPass) {
  const Transfer transfer = StartGets();
  prefill.Tell("revoke");
  const absl::Status status = transfer.Wait().status();
  std::cout << status << "\n";
  EXPECT_TRUE(status.ok() ? to.Contents() == to.Expected(0, kTokens)
                          : absl::IsAborted(status));
}

TEST_F(Verbs, APeerKilledUnderGetsFailsThePull) {
  const Transfer transfer = StartGets();
  {
    const Cut cut;  // So that gets are certain to be under way.
    prefill.Signal(SIGKILL);
    EXPECT_TRUE(absl::IsUnavailable(transfer.Wait().status()));
    to.Fill(TestPool::kSentinel);
  }
  ExpectNoLateWrite();
  EXPECT_TRUE(Eventually([&] {
    return decode.GetStats()["peers"] + decode.GetStats()["mappings"] == 0;
  }));
}

TEST_F(Verbs, AFrozenPeerCannotConfirm) {
  const Transfer transfer = StartGets();
  prefill.Signal(SIGSTOP);
  const std::vector expected = to.Expected(0, kTokens);
  EXPECT_TRUE(Eventually([&] { return to.Contents() == expected; }));
  EXPECT_FALSE(transfer.WaitFor(absl::Seconds(1)));
  prefill.Signal(SIGCONT);
  EXPECT_TRUE(transfer.Wait().ok());
}

TEST_F(Verbs, ClosingThePullerWaitsForItsGets) {
  const Transfer transfer = StartGets(/*ready_layers=*/1);
  decode.Close();
  to.Fill(TestPool::kSentinel);
  EXPECT_TRUE(absl::IsCancelled(transfer.Wait().status()));
  ExpectNoLateWrite();
  EXPECT_EQ(PinnedKib(getpid()), 0);
}

TEST_F(Verbs, ClosingTheSourcesPoolUnderGetsDeregistersItAndSparesTheLink) {
  const std::string other = prefill.Tell("other");
  Must(to.Pull({other}, {.verify = true, .keep = true}).Wait());
  const Transfer transfer = StartGets();
  const int64_t negotiations = decode.GetStats()["negotiations"];
  const int64_t before = PinnedKib(prefill.pid());
  prefill.Tell("close");
  EXPECT_LE(PinnedKib(prefill.pid()), before - kPoolKib * 3 / 4);
  const absl::Status status = transfer.Wait().status();
  EXPECT_TRUE(absl::IsAborted(status)) << status;
  // A new session would have to negotiate again.
  Must(to.Pull({other}, {.verify = true}).Wait());
  EXPECT_EQ(decode.GetStats()["negotiations"], negotiations);
}

TEST_F(Verbs, ASilentPullerCannotKeepASourcesPoolRegistered) {
  AwaitGets(to);
  const int64_t before = PinnedKib(prefill.pid());
  const Cut cut;
  prefill.Tell("close");
  EXPECT_LE(PinnedKib(prefill.pid()), before - kPoolKib * 3 / 4);
}

TEST_F(Verbs, PeersThatLeaveTakeTheirLinksMemoryWithThem) {
  std::vector<int64_t> pinned;
  for (int peer = 0; peer < 4; ++peer) {
    // Links are destroyed and opened in order, so the last one's is gone then.
    ASSERT_TRUE(Eventually([&] { return decode.GetStats()["peers"] == 0; }));
    const TestPool from(AgentFor({.transports = {"rdma"}}), Home::kHeap,
                        {.shape = {2, 2, 1, 16, 4, 256}});
    const Offer offer = from.ComputeAndOffer(1);
    Must(to.Pull({offer.ticket()}, {.verify = true}).Wait());
    offer.Wait();
    pinned.push_back(PinnedKib(getpid()));
  }
  std::cout << "KiB: " << testing::PrintToString(pinned) << "\n";
  EXPECT_LT(pinned.back() - pinned.front(), 1 << 10);
}

TEST_F(Verbs, APoolPastTheMemlockLimitStreamsWithOneWarning) {
  EXPECT_FALSE(PullsByGets(to, {.tokens = 100, .verify = true}));
  prefill.Tell("memlock", /*KiB more=*/kPoolKib / 4);
  for (int pull = 0; pull < 5; ++pull) {
    EXPECT_FALSE(PullsByGets(to, {.tokens = 100}));
  }
  EXPECT_TRUE(to.Contents() == to.Expected(0, 100));
  EXPECT_EQ(prefill.log.Count("instead of using gets"), 1);
  EXPECT_THAT(prefill.log.Text(),
              testing::AllOf(HasSubstr("ulimit -l"),
                             HasSubstr("Cannot allocate memory")));
}

TEST_F(Verbs, ALinkThatCannotStartSaysWhy) {
  prefill.Tell("memlock", /*KiB more=*/64);
  EXPECT_THAT(to.Pull({prefill.Offer()}).Wait().status().ToString(),
              testing::ContainsRegex("rdma failed: at the peer: .*ulimit -l"));
  const TestPool pool(AgentFor({.transports = {"rdma", "tcp"}}), Home::kHeap,
                      kDestination);
  const OwnLog log;
  for (int pull = 0; pull < 2; ++pull) {
    EXPECT_EQ(
        Must(pool.Pull({prefill.Offer()}, {.tokens = 20}).Wait()).transport,
        "tcp");
  }
  EXPECT_EQ(log.Count("warning"), 1);
}

TEST_F(Verbs, AFabricThatCarriesNothingFallsBackToTcp) {
  const Cut cut;
  const OwnLog log;
  const TestPool pool(AgentFor({.transports = {"rdma", "tcp"}}), Home::kHeap,
                      kDestination);
  const Transfer transfer = pool.Pull({prefill.Offer()}, {.tokens = 20});
  EXPECT_EQ(Must(transfer.Wait()).transport, "tcp");
  EXPECT_EQ(log.Count("rdma failed: nothing gets through"), 1);
}

TEST_F(Verbs, EitherSideOutlivesTheOtherInMidStream) {
  {
    const Agent other = AgentFor({.transports = {"rdma"}});
    const TestPool pool(other, Home::kHeap, kDestination);
    pool.Pull({prefill.Offer()}, {.verify = true});
    EXPECT_TRUE(Eventually([&] { return pool.Touched(); }));
    const Cut cut;
    other.Close();
  }
  const Transfer transfer =
      to.Pull({prefill.Offer(/*ready_layers=*/1)}, {.verify = true});
  EXPECT_TRUE(Must(transfer.WaitLayer(0)));
  prefill.Signal(SIGKILL);
  EXPECT_TRUE(absl::IsUnavailable(transfer.Wait().status()));
}

class TwoRails : public Verbs {
 protected:
  TwoRails() : Verbs("rxe0:1,rxe1:1", "rxe0:1,rxe1:1") {}
};

TEST_F(TwoRails, CarryGets) {
  const std::array before = {PacketsFor("rxe0"), PacketsFor("rxe1")};
  ExpectAWholePullByGets();
  std::array<unsigned, 3> version = {};
  ucp_get_version(version.data(), &version[1], &version[2]);
  if (version < std::array{1U, 16U, 0U}) return;  // It uses one of them.
  constexpr int64_t kPackets = kPoolKib / 4;
  EXPECT_GT(PacketsFor("rxe0") - before[0], kPackets / 4);
  EXPECT_GT(PacketsFor("rxe1") - before[1], kPackets / 4);
}

class SpareRail : public Verbs {
 protected:
  SpareRail() : Verbs("^rxe0", "^rxe1") {}
  ~SpareRail() override { Set("up"); }

  void Set(const std::string& state) const {
    // NOLINTNEXTLINE(bugprone-command-processor): all of it is the test's text.
    EXPECT_EQ(std::system(("ip link set " + rail + " " + state).c_str()), 0);
  }

  std::string rail = "rail0";
};

TEST_F(SpareRail, FinishesAPullWhoseRailIsCut) {
  const int64_t before = PacketsFor("rxe2");
  const TestPool pool(decode, Home::kHeap, kConverted);
  AwaitSlots(decode, pool, [&] { return prefill.Offer(); });
  if (PacketsFor("rxe2") > before + 100) rail = "rail2";
  const int64_t negotiations = decode.GetStats()["negotiations"];
  const Transfer transfer = pool.Pull({prefill.Offer()});
  EXPECT_TRUE(Eventually([&] { return pool.Touched(); }));
  Set("down");
  EXPECT_EQ(Must(transfer.Wait()).transport, "rdma");
  EXPECT_TRUE(pool.Contents() == pool.Expected(0, kTokens));
  EXPECT_GT(decode.GetStats()["negotiations"], negotiations);
}

}  // namespace
}  // namespace kvferry::test

int main(int argc, char** argv) {
  if (std::string_view(argv[0]) == "prefill") {
    return kvferry::test::ServePrefill();
  }
  testing::InitGoogleTest(&argc, argv);
  if (!std::filesystem::exists(kvferry::test::kPullerAccepts) ||
      !std::filesystem::exists("/sys/class/infiniband/rxe0")) {
    std::cerr << "run this through ./dev test-rdma\n";
    return 2;
  }
  return RUN_ALL_TESTS();
}
