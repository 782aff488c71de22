// Engines and their sidecar in one process, where the sanitizers see both.
#include "server/sidecar.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <random>
#include <thread>

#include "agent/base/file.h"
#include "agent/base/status.h"
#include "gtest/gtest.h"

namespace kvferry {
namespace {

class Served {
 public:
  explicit Served(const std::string& socket) {
    std::array<int, 2> ends = {};
    EXPECT_EQ(pipe(ends.data()), 0);
    lifeline_ = File(ends[1]);
    thread_ = std::thread([socket, stop = File(ends[0])] {
      EXPECT_EQ(server::Serve({.socket = socket, .grace = {}}, stop.fd()),
                absl::OkStatus());
    });
  }
  Served(const Served&) = delete;
  ~Served() {
    lifeline_ = File();
    thread_.join();
  }

 private:
  File lifeline_;
  std::thread thread_;
};

constexpr int64_t kPageBytes = int64_t{16} * 64;
constexpr std::array<int64_t, 1> kPage = {0};

struct OnePage {
  static absl::StatusOr<OnePage> Make(const Agent& agent, std::byte value) {
    KVFERRY_ASSIGN_OR_RETURN(const Memory memory, Allocate(kPageBytes));
    std::ranges::fill(memory.bytes, value);
    const View view{.data = memory.bytes.data(),
                    .dtype = "uint8",
                    .shape = {1, 16, 1, 64},
                    .owner = memory.owner};
    KVFERRY_ASSIGN_OR_RETURN(
        Pool pool, agent.Register({.model = "m", .parts = {{"key", {view}}}}));
    return OnePage{memory, std::move(pool)};
  }

  Memory memory;
  Pool pool;
};

// One request, which `choice` may cut short or leave to itself.
absl::Status Request(const Agent& prefill, const Agent& decode, int choice,
                     std::byte value) {
  KVFERRY_ASSIGN_OR_RETURN(const auto source, OnePage::Make(prefill, value));
  KVFERRY_ASSIGN_OR_RETURN(const auto target, OnePage::Make(decode, ~value));
  KVFERRY_ASSIGN_OR_RETURN(
      const Offer offer,
      source.pool.Offer({.pages = kPage, .tokens = 16, .stream = 0}));
  const std::array tickets = {offer.ticket()};
  if (choice == 0) {
    KVFERRY_ASSIGN_OR_RETURN(const Borrowed loan,
                             decode.Borrow(tickets[0], {.model = "m"}));
    const auto seen = *static_cast<std::byte*>(loan.parts()[0].layers[0].data);
    KVFERRY_RETURN_IF_ERROR(loan.Close());
    EXPECT_EQ(seen, value);
    return absl::OkStatus();
  }
  KVFERRY_ASSIGN_OR_RETURN(
      const Transfer transfer,
      target.pool.Pull(tickets, {.pages = kPage, .stream = 0}));
  if (choice == 1) return absl::CancelledError("every handle is dropped");
  if (choice == 2) transfer.Cancel();
  if (choice == 3) offer.Revoke();
  if (choice == 4) source.pool.Close();
  if (choice == 5) target.pool.Close();
  transfer.WaitLayer(0).IgnoreError();
  KVFERRY_RETURN_IF_ERROR(transfer.Wait().status());
  EXPECT_EQ(std::ranges::count(target.memory.bytes, value), kPageBytes);
  return absl::OkStatus();
}

TEST(Sidecar, ThreadsShareEnginesWhileTheSidecarComesAndGoes) {
  const std::string socket = Cat("/tmp/kvferry-test-", getpid(), ".sock");
  std::optional<Served> served(socket);
  const Agent prefill = Agent::Create({.sidecar = socket}).value();
  const Agent decode = Agent::Create({.sidecar = socket}).value();
  std::atomic<int> succeeded = 0;
  std::atomic<bool> stop = false;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      while (!stop) {
        const int choice = random() % 10;
        const auto status =
            Request(prefill, decode, choice, std::byte(random()));
        succeeded += status.ok();
        if (absl::IsUnavailable(status)) usleep(1000);
        decode.Finished();
      }
    });
  }
  for (int life = 0; life < 5; ++life) {
    if (life > 0) served.emplace(socket);
    for (const int goal = succeeded + 50; succeeded < goal;) usleep(1000);
  }
  stop = true;
  threads.clear();
  EXPECT_TRUE(decode.Drain(absl::Seconds(60)));
  prefill.Close();
  EXPECT_EQ(decode.GetStats()["offers"], 0);
}

}  // namespace
}  // namespace kvferry
