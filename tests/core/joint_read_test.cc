// How a joint read cuts its ranks' tasks into turns.
#include "agent/data/joint_read.h"

#include <numeric>

#include "agent/base/latch.h"
#include "agent/base/loop.h"
#include "agent/device/host_device.h"
#include "gmock/gmock.h"
#include "tests/core/test_pool.h"

namespace kvferry::data {
namespace {

using testing::Each;

constexpr int kRanks = 4;
constexpr int kSlots = 16;
constexpr int kPages = 40;
constexpr int kLayers = 2;

test::PoolShape Shape(int rank, int ranks) {
  return {.order = {"LPSHD"},
          .pages = kPages,
          .slots = kSlots,
          .dim = 2048,
          .rank = rank,
          .ranks = ranks,
          .token_rank = rank,
          .token_ranks = ranks};
}

class JointReadTest : public testing::Test {
 protected:
  JointReadTest() {
    std::iota(table_->begin(), table_->end(), 0);
    for (int rank = 0; rank < kRanks; ++rank) {
      const core::PoolPtr& pool =
          ranks_.emplace_back(Shape(rank, kRanks)).pool();
      plans_.push_back(
          *plan::MakePlan(source_.pool()->geometry, pool->geometry));
      readers_.push_back(Seat::ReaderOf(
          reads_.SeatFor({}, *plans_.back(), queue_),
          {.regions = source_.pool()->regions,
           .run = [this](auto copies, auto) { return Note(copies); }}));
    }
  }

  // One layer of one rank.
  void Read(int rank, int layer) {
    const auto walk = std::make_shared<plan::Walk>(
        plans_[rank],
        plan::TokenSet{0, int64_t{kPages} * kSlots, plans_[rank]->tokens});
    const int64_t each = walk->size() / kLayers;
    ++running_;
    readers_[rank]->Read({.pool = ranks_[rank].pool(),
                          .table = table_,
                          .source_table = table_,
                          .walk = walk,
                          .slice = {layer * each, (layer + 1) * each},
                          .urgency = {.order = OrderOf(rank)}},
                         [this, rank](const absl::Status& status) {
                           results_[rank].Update(status);
                           if (--running_ == 0) ended_.Set(true);
                         });
  }

  std::shared_ptr<Seat> SeatAgain(int rank) {
    return reads_.SeatFor({}, *plans_[rank], queue_);
  }

  void Stop(int rank) {
    queue_.Drop(OrderOf(rank));
    readers_[rank]->Stop(OrderOf(rank));
  }

  void Run(Executor::Task start) {
    loop_->Post(std::move(start));
    ended_.WaitFor(kForever);
    loop_->Stop();
  }

  // For each turn, how many ranks it served.
  std::vector<int> widths_;
  int64_t tokens_ = 0;
  absl::Status failure_;
  std::array<absl::Status, kRanks> results_;

 private:
  static uint64_t OrderOf(int rank) { return rank + 1; }

  absl::Status Note(std::span<const kernels::Copy> copies) {
    widths_.push_back(copies.size());
    for (const kernels::Copy& copy : copies) tokens_ += copy.tokens;
    return failure_;
  }

  const std::unique_ptr<Loop> loop_ = *Loop::Create("test");
  telemetry::Counters counters_;
  // Several batches for each layer.
  DeviceQueue queue_{
      *loop_, counters_, device::CreateHostDevice(1), {.slice = 1 << 20}};
  JointReads reads_{*loop_};
  const test::TestPool source_{Shape(0, 1)};
  const std::shared_ptr<std::vector<int32_t>> table_ =
      std::make_shared<std::vector<int32_t>>(kPages);
  std::vector<test::TestPool> ranks_;
  std::vector<plan::PlanPtr> plans_;
  std::vector<std::unique_ptr<PoolReader>> readers_;
  int running_ = 0;
  Latch<bool> ended_;
};

TEST_F(JointReadTest, EveryTurnServesAllRanksInWhateverOrderTheyCame) {
  Run([&] {
    for (int layer : {0, 1}) Read(2, layer);
    for (int rank : {0, 3, 1}) Read(rank, 0);
    for (int rank : {1, 3, 0}) Read(rank, 1);
  });
  EXPECT_THAT(widths_, Each(kRanks));
  EXPECT_EQ(tokens_, kLayers * kPages * kSlots);
  EXPECT_THAT(results_, Each(absl::OkStatus()));
}

TEST_F(JointReadTest, ALateRankCatchesUpAndThenJoins) {
  Run([&] {
    for (int rank : {1, 2, 3}) Read(rank, 1);
    for (int layer : {0, 1}) Read(0, layer);
  });
  const auto half = widths_.begin() + std::ssize(widths_) / 2;
  EXPECT_THAT(std::vector(widths_.begin(), half), Each(1));
  EXPECT_THAT(std::vector(half, widths_.end()), Each(kRanks));
}

TEST_F(JointReadTest, APoolsNextPullOfTheOfferDoesNotJoinItsLast) {
  const auto first = SeatAgain(0);
  EXPECT_TRUE(first->alone());
  EXPECT_EQ(SeatAgain(1)->share_of_all(), 2.0 / kRanks);
}

TEST_F(JointReadTest, ARankThatNeverComesHoldsNobodyUp) {
  Run([&] { Read(1, 0); });
  EXPECT_EQ(tokens_, kPages * kSlots / kRanks);
}

TEST_F(JointReadTest, StoppingOneRankInMidReadLeavesTheOthersWhole) {
  Run([&] {
    for (int rank = 0; rank < kRanks; ++rank) Read(rank, 0);
    Stop(0);
  });
  EXPECT_TRUE(absl::IsCancelled(results_[0]));
  EXPECT_THAT(std::span(results_).subspan(1), Each(absl::OkStatus()));
  EXPECT_EQ(widths_.front(), kRanks);
  EXPECT_EQ(widths_.back(), kRanks - 1);
}

TEST_F(JointReadTest, AFailedTurnFailsAllItsRanks) {
  failure_ = absl::AbortedError("gone");
  Run([&] {
    for (int rank = 0; rank < kRanks; ++rank) Read(rank, 0);
  });
  EXPECT_THAT(results_, Each(failure_));
}

}  // namespace
}  // namespace kvferry::data
