// One Source and one Pull, joined by a queue that a test can read and change.
#ifndef KVFERRY_TESTS_CORE_RIG_H_
#define KVFERRY_TESTS_CORE_RIG_H_

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/core/pull.h"
#include "agent/core/source.h"
#include "tests/core/test_pool.h"

namespace kvferry::test {

struct FakeClock final : Clock {
  Time Now() const override { return now; }
  Time now;
};

inline std::span<const std::byte> AsBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

v1::Request NegotiateRequest(const core::Ticket& ticket,
                             const core::Pool& destination);
v1::Request ReleaseRequest(const core::Ticket& ticket, int rank, int ranks);

// The puller's half of a negotiation.
absl::StatusOr<plan::PlanPtr> PlanFrom(const v1::Reply& reply,
                                       const core::Pool& destination);

// Source pool i has the id i + 1 and the offer with the serial i + 1, and is
// reached as peer i.
class Rig final : private core::Source::Effects, private core::Pull::Effects {
 public:
  static constexpr int64_t kTokens = 5;
  static constexpr int64_t kMaxEarly = 4;
  static constexpr std::chrono::seconds kLease{30};
  static constexpr std::chrono::seconds kTimeout{10};

  struct Packet {
    int source;
    v1::Frame frame;
  };

  // Every pool needs pages for kTokens.
  Rig(const std::vector<PoolShape>& sources, const PoolShape& destination);

  // Fills the last pages of each source pool, and offers them.
  void Offer(int ready_layers = 2);
  // Into the destination's last pages. The rig sets the pool, the tickets, the
  // table and the times.
  void Pull(core::PullSpec spec = {});

  void Deliver(const Packet& packet);
  // Handles the next packet, chunk or copy. False if there was none.
  bool Step();
  void Run();
  // Runs until `wanted` holds for the next packet, and returns that one.
  v1::Frame& RunUntil(const std::function<bool(const v1::Frame&)>& wanted);
  void Advance(Duration duration);

  // Whether the pull's pages hold the offered tokens, then zeros.
  bool Arrived() const;
  // Ends everything, and requires what no peer may be able to break.
  void Close();

  FakeClock clock;
  std::deque<TestPool> from;
  TestPool to;
  std::vector<core::Ticket> tickets;
  core::OfferNames names{clock};
  core::Source source{clock, names, *this, kMaxEarly};
  std::optional<core::Pull> pull;
  std::deque<Packet> packets;
  bool late_copies = false;
  std::deque<std::function<void()>> device;  // The copies that are late.
  std::optional<absl::StatusOr<Report>> result;
  std::map<uint64_t, OfferEnd> ended;  // By serial.

 private:
  void OnReply(int index, const v1::Reply& reply);
  bool Write(const plan::Copies& copies, const core::Task& task);

  void Reply(core::PeerId peer, v1::Reply reply) override;
  bool Writable(core::PeerId) override { return true; }
  bool Send(const core::OutgoingChunk& chunk) override;
  void SendTable(const core::OutgoingChunk& chunk,
                 std::span<const int32_t> entries) override;
  void OnFinal(uint64_t serial, OfferEnd end) override;

  void Send(int index, v1::Request request) override;
  bool Read(int index, const core::Task& task) override;
  bool Unpack(int index, const core::Task& task,
              const core::Chunk& chunk) override;
  bool Zero(const plan::Copies& copies, const core::Task& task) override {
    return Write(copies, task);
  }
  void OnLayers(int) override {}

  void OnFinal(absl::StatusOr<Report> outcome) override;
  void Release(int index) override;

  size_t offers_ = 0;
  std::vector<bool> misdescribed_;  // By source. Such a pool is not mapped.
  std::shared_ptr<const std::string> chunk_;  // The one being delivered.
};

}  // namespace kvferry::test

#endif  // KVFERRY_TESTS_CORE_RIG_H_
