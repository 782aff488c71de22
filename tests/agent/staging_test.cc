// Slots and the ring of pinned memory, on the stand-in GPU.
#include <deque>
#include <numeric>
#include <random>

#include "agent/data/staging_ring.h"
#include "gmock/gmock.h"
#include "tests/agent/rig.h"

namespace kvferry::test {
namespace {

constexpr int64_t kMib = 1 << 20;

// One layer and one head, in pages of one token.
struct TokenPool {
  static constexpr int64_t kDim = 256;

  TokenPool(const Agent& agent, const std::string& dtype, int64_t element_bytes,
            int64_t tokens)
      : memory(
            AllocateOnGpu(tokens * kDim * element_bytes, /*exportable=*/false)),
        table(tokens) {
    const View view{.data = memory.device,
                    .dtype = dtype,
                    .shape = {tokens, 1, 1, kDim},
                    .strides = {kDim, kDim, kDim, 1},
                    .owner = memory.owner,
                    .location = {Location::Kind::kCuda, 0}};
    pool.emplace(Must(agent.Register({"model", {{"latent", {view}}}})));
    std::iota(table.begin(), table.end(), 0);
    std::shuffle(table.begin(), table.end(), std::minstd_rand(++seed));
  }

  template <typename Element>
  std::span<Element> Token(int64_t token) const {
    return {reinterpret_cast<Element*>(memory.host) + table[token] * kDim,
            kDim};
  }

  static inline int seed = 0;
  GpuMemory memory;
  std::vector<int64_t> table;
  std::optional<Pool> pool;
};

template <typename Element>
void ExpectADeepPipelineAndNoCpuCopy(const std::string& dtype, Element one,
                                     int exponent_shift) {
  const int64_t tokens = 160 * kMib / (TokenPool::kDim * sizeof(Element));
  const Agent prefill = AgentFor({.transports = {"shm", "cuda-ipc"}});
  const Agent decode = AgentFor({.transports = {"shm", "cuda-ipc"}});
  const TokenPool from(prefill, "bfloat16", 2, tokens);
  const TokenPool to(decode, dtype, sizeof(Element), tokens);
  // Powers of two, which both types hold.
  for (int64_t token = 0; token < tokens; ++token)
    std::ranges::fill(from.Token<uint16_t>(token), 0x3f80 + (token % 7 << 7));

  const LaunchDelay delay(std::chrono::milliseconds(3));
  const Offer offer = Must(from.pool->Offer(
      {.pages = from.table, .tokens = tokens, .lease = absl::Minutes(5)}));
  const Report report = Must(
      Must(to.pool->Pull(
               {&offer.ticket(), 1},
               {.pages = to.table, .timeout = absl::Minutes(2), .lossy = true}))
          .Wait());
  EXPECT_EQ(report.transport, "cuda-ipc");
  EXPECT_EQ(LaunchDelay::MostBytesQueued(), 128 * kMib);
  for (const Agent* agent : {&prefill, &decode}) {
    EXPECT_EQ(agent->GetStats()["staged_bytes"], 160 * kMib);
    EXPECT_EQ(agent->GetStats()["cpu_copy_bytes"], 0);
  }
  for (int64_t token = 0; token < tokens; ++token) {
    const std::span<Element> values = to.Token<Element>(token);
    const Element wanted = one + (token % 7 << exponent_shift);
    ASSERT_TRUE(values.front() == wanted &&
                std::memcmp(values.data(), &values[1],
                            values.size_bytes() - sizeof wanted) == 0)
        << token;
  }
}

TEST(Slots, Keep128MibOfShortPiecesInFlight) {
  ExpectADeepPipelineAndNoCpuCopy<uint16_t>("bfloat16", 0x3f80, 7);
}

TEST(Slots, Keep128MibOfACastInFlight) {
  ExpectADeepPipelineAndNoCpuCopy<uint8_t>("float8_e4m3", 0x38, 3);
}

TEST(Slots, PackFurtherAheadWhileLanesWaitForTheGpu) {
  constexpr int64_t kTokens = 96 * kMib / (TokenPool::kDim * 2);
  const TokenPool from(AgentFor({.transports = {"tcp"}}), "bfloat16", 2,
                       kTokens);
  const Agent decode = AgentFor({.transports = {"tcp"}});
  std::vector<uint16_t> memory(kTokens * TokenPool::kDim);
  const View view{
      .data = memory.data(),
      .dtype = "bfloat16",
      .shape = {kTokens, 1, 1, TokenPool::kDim},
      .strides = {TokenPool::kDim, TokenPool::kDim, TokenPool::kDim, 1}};
  const Pool to = Must(decode.Register({"model", {{"latent", {view}}}}));

  const LaunchDelay delay(std::chrono::milliseconds(250));
  const Offer offer = Must(from.pool->Offer(
      {.pages = from.table, .tokens = kTokens, .lease = absl::Minutes(5)}));
  Must(Must(to.Pull({&offer.ticket(), 1},
                    {.pages = from.table, .timeout = absl::Minutes(2)}))
           .Wait());
  EXPECT_GT(LaunchDelay::MostBytesQueued(),
            16 * kMib);  // Two lanes start with this.
}

TEST(Slots, AreReservedOnlyWhereAPeerCouldNeedThem) {
  InstallTestGpu();
  const auto staging = [](Home home, const AgentOptions& options) {
    const Agent agent = Must(Agent::Create(options));
    const TestPool pool(agent, home);
    return agent.GetStats()["staging_bytes"] / kMib - 16;
  };
  EXPECT_EQ(staging(Home::kGpu, {.transports = {{"shm", "cuda-ipc"}}}), 0);
  EXPECT_EQ(staging(Home::kPrivateGpu, {.transports = {{"shm"}}}), 0);
  EXPECT_EQ(staging(Home::kGpu, {.transports = {{"tcp"}}}), 256);  // Pinned.
  EXPECT_EQ(staging(Home::kPrivateGpu, {.transports = {{"cuda-ipc"}}}), 256);
  EXPECT_EQ(staging(Home::kPrivateGpu,
                    {.transports = {{"cuda-ipc"}}, .staging_bytes = 32 * kMib}),
            32);
}

TEST(Slots, WithNoneTheCpuCopiesEachPageOnBothSides) {
  InstallTestGpu();
  const Agent prefill = Must(
      Agent::Create({.transports = {{"shm", "cuda-ipc"}}, .staging_bytes = 0}));
  const Agent decode = AgentFor({.transports = {"shm", "cuda-ipc"}});
  const TestPool from(prefill, Home::kPrivateGpu, kLarge);
  const TestPool to(decode, Home::kGpu, kLarge);
  EXPECT_EQ(
      Must(to.Pull({from.ComputeAndOffer(1024).ticket()}).Wait()).transport,
      "shm");
  EXPECT_TRUE(to.Contents() == to.Expected(0, 1024));
  EXPECT_EQ(prefill.GetStats()["cpu_copy_bytes"],
            decode.GetStats()["cpu_copy_bytes"]);
  EXPECT_EQ(decode.GetStats()["cpu_copy_bytes"], 16 * kMib);
}

// Six windows of 4 MiB, for one GPU's 16 MiB of staging.
TEST(Ring, PeersTakeTurnsWhenItRunsOut) {
  constexpr int kPeers = 6;
  const Path tcp = {.transports = {"tcp"}};
  for (const bool gpu_sends : {true, false}) {
    SCOPED_TRACE(gpu_sends);
    const Agent crowded = AgentFor(tcp);
    std::deque<TestPool> on_gpu;
    std::deque<TestPool> on_host;
    for (int i = 0; i < kPeers; ++i) {
      on_gpu.emplace_back(crowded, Home::kGpu, kLarge);
      on_host.emplace_back(AgentFor(tcp), Home::kHeap, kLarge);
    }
    const auto& from = gpu_sends ? on_gpu : on_host;
    const auto& to = gpu_sends ? on_host : on_gpu;
    const int64_t allocations = StagingAllocations();
    std::optional<GpuPause> pause(std::in_place);
    std::vector<Offer> offers;
    std::vector<Transfer> transfers;
    for (int i = 0; i < kPeers; ++i) {
      offers.push_back(from[i].ComputeAndOffer(1024));
      transfers.push_back(to[i].Pull({offers[i].ticket()}));
    }
    GpuPause::AwaitWork(32);
    EXPECT_FALSE(transfers.back().WaitFor(absl::Milliseconds(100)));
    transfers.back().Cancel();
    pause.reset();
    EXPECT_TRUE(absl::IsCancelled(transfers.back().Wait().status()));
    const std::vector expected = to[0].Expected(0, 1024);
    for (int i = 0; i + 1 < kPeers; ++i) {
      Must(transfers[i].Wait());
      EXPECT_TRUE(to[i].Contents() == expected);
    }
    for (const Offer& offer : offers) {
      EXPECT_EQ(offer.Wait(), OfferEnd::kReleased);
    }
    EXPECT_EQ(StagingAllocations(), allocations);
  }
}

TEST(Ring, NoByteIsLentTwiceAndAllComesBack) {
  std::vector<std::byte> memory(16 << 10);
  data::StagingRing ring(memory);
  std::vector<std::span<std::byte>> lent;
  std::mt19937 random(1);
  int refusals = 0;
  for (int step = 0; step < 5000; ++step) {
    const size_t bytes = 1 + random() % 4096;
    if (std::byte* const part = ring.Take(bytes)) {
      ASSERT_LE(part + bytes, memory.data() + memory.size());
      for (const std::span<std::byte> other : lent) {
        ASSERT_TRUE(part + bytes <= other.data() ||
                    other.data() + other.size() <= part);
      }
      lent.emplace_back(part, bytes);
    } else {
      ++refusals;
      ASSERT_FALSE(lent.empty());
      std::swap(lent[random() % lent.size()], lent.back());
      ring.Return(lent.back().data());
      lent.pop_back();
    }
  }
  EXPECT_GT(refusals, 1000);
  for (const std::span<std::byte> part : lent) ring.Return(part.data());
  EXPECT_EQ(ring.Take(memory.size()), memory.data());
}

}  // namespace
}  // namespace kvferry::test
