// What a source does with requests that no honest puller sends.
#include "gtest/gtest.h"
#include "tests/core/rig.h"
#include "tests/core/status_matcher.h"

namespace kvferry::test {
namespace {

class SourceTest : public testing::Test {
 protected:
  SourceTest() {
    rig_.Offer();
    EXPECT_TRUE(Ask(NegotiateRequest(ticket(), *rig_.to.pool())).ok());
  }

  const core::Ticket& ticket() const { return rig_.tickets[0]; }
  core::Ticket Named(int name) const {
    return rig_.from[0].pool()->issuer.Named(std::to_string(name));
  }

  // The first error among the answers. It counts their chunks.
  absl::Status Ask(const v1::Request& request) {
    rig_.source.OnRequest(0, request);
    while (rig_.source.Pump()) {
    }
    absl::Status status;
    for (const Rig::Packet& packet : std::exchange(rig_.packets, {})) {
      status.Update(core::StatusOf(packet.frame.reply()));
      if (packet.frame.has_chunk()) {
        chunks_.push_back(
            core::Chunk::Parse(AsBytes(packet.frame.chunk()))->header.id);
      }
    }
    return status;
  }

  v1::Request Fetch(int64_t begin = 0, int64_t end = Rig::kTokens) {
    v1::Request request;
    request.set_id(++last_id_);
    *request.mutable_offer() = core::RefOf(ticket());
    v1::Fetch& fetch = *request.mutable_fetch();
    fetch.set_serial(1);
    fetch.set_destination_id(rig_.to.pool()->id());
    fetch.set_begin(begin);
    fetch.set_end(end);
    return request;
  }

  v1::Request Open(const core::Ticket& ticket) {
    v1::Request request;
    request.set_id(++last_id_);
    *request.mutable_offer() = core::RefOf(ticket);
    request.mutable_open();
    return request;
  }

  absl::Status Release(int rank, int ranks) {
    return Ask(ReleaseRequest(ticket(), rank, ranks));
  }

  Rig rig_{{{.heads = 1}, {.first_head = 1, .heads = 1}}, {}};
  std::vector<uint64_t> chunks_;  // Their ids.
  uint64_t last_id_ = 0;
};

TEST_F(SourceTest, SendsNoTokenOutsideTheOffer) {
  const std::vector<std::pair<int64_t, int64_t>> ranges = {
      {0, 6}, {-1, 5}, {3, 3}, {4, 2}, {INT64_MIN, 1}, {1, INT64_MAX}};
  for (const auto& [begin, end] : ranges) {
    EXPECT_TRUE(Fails(Ask(Fetch(begin, end)), Code::kFailedPrecondition,
                      "not within the offer"));
  }
  EXPECT_TRUE(chunks_.empty());
  EXPECT_TRUE(Ask(Fetch()).ok());
  EXPECT_FALSE(chunks_.empty());
}

TEST_F(SourceTest, SendsNoHeadOutsideThePlan) {
  const std::vector<std::array<int64_t, 3>> selections = {
      {4, 0, 2}, {4, 1, 1},         {4, -1, 2}, {4, 0, -1},
      {4, 0, 0}, {4, INT64_MAX, 1}, {3, 0, 1},  {5, 0, 1}};
  for (const auto& [planes, first, count] : selections) {
    v1::Request request = Fetch();
    for (int i = 0; i < planes; ++i) {
      v1::Fetch::Heads& heads = *request.mutable_fetch()->add_selection();
      heads.set_first(first);
      heads.set_count(count);
    }
    EXPECT_TRUE(Fails(Ask(request), Code::kInvalidArgument, "Fetch.selection"));
  }
  EXPECT_TRUE(chunks_.empty());
}

TEST_F(SourceTest, NeedsTheOffersSerialAndAPlan) {
  v1::Request request = Fetch();
  request.mutable_fetch()->set_serial(2);
  EXPECT_TRUE(Fails(Ask(request), Code::kAborted, "has ended"));
  v1::Request forget;
  forget.set_forget(rig_.to.pool()->id());
  EXPECT_TRUE(Ask(forget).ok());
  EXPECT_EQ(rig_.source.plans(), 0);
  EXPECT_TRUE(Fails(Ask(Fetch()), Code::kFailedPrecondition, "no plan"));
  EXPECT_TRUE(chunks_.empty());
}

TEST_F(SourceTest, RefusesATicketThatItDidNotIssue) {
  std::vector<v1::OfferRef> refs(6, core::RefOf(ticket()));
  refs[0].mutable_key()->back() ^= 1;
  refs[1].mutable_proof()->back() ^= 1;
  refs[2].mutable_key()->pop_back();
  refs[3].clear_proof();
  refs[4].set_named(false);
  refs[5].set_pool(2);
  for (const v1::OfferRef& ref : refs) {
    for (v1::Request request :
         {Fetch(), Open(ticket()), ReleaseRequest(ticket(), 0, 0),
          NegotiateRequest(ticket(), *rig_.to.pool())}) {
      *request.mutable_offer() = ref;
      EXPECT_TRUE(Fails(Ask(request), Code::kPermissionDenied, "not issue"));
    }
  }
  EXPECT_TRUE(chunks_.empty());
  EXPECT_TRUE(rig_.ended.empty());
}

TEST_F(SourceTest, OnePoolsIssuerOpensNoOtherPoolsOffer) {
  core::Ticket forged = rig_.tickets[1];
  forged.origin = ticket().origin;
  forged.proof = rig_.from[0].pool()->issuer.Prove(forged.key, true);
  EXPECT_TRUE(Fails(Ask(Open(forged)), Code::kPermissionDenied, "pool"));
  v1::Request fetch = Fetch();
  *fetch.mutable_offer() = core::RefOf(forged);
  fetch.mutable_fetch()->set_serial(2);
  EXPECT_FALSE(Ask(fetch).ok());
  EXPECT_TRUE(chunks_.empty());
}

TEST_F(SourceTest, CountsEachRankOnceAndOnlyWithinItsGroup) {
  EXPECT_TRUE(Fails(Release(2, 2), Code::kInvalidArgument, "rank 2 of 2"));
  EXPECT_TRUE(
      Fails(Release(0, core::kMaxRanks + 1), Code::kInvalidArgument, ""));
  EXPECT_TRUE(Release(2, 3).ok() && Release(0, 2).ok() && Release(0, 2).ok());
  EXPECT_TRUE(rig_.ended.empty());
  EXPECT_TRUE(Release(1, 2).ok());
  EXPECT_EQ(rig_.ended.at(1), OfferEnd::kReleased);
}

TEST_F(SourceTest, LimitsWhatComesBeforeItsOffer) {
  for (int name = 0; name <= Rig::kMaxEarly; ++name) {
    const Code code =
        name < Rig::kMaxEarly ? Code::kOk : Code::kResourceExhausted;
    EXPECT_EQ(Ask(Open(Named(name))).code(), code);
    EXPECT_EQ(Ask(ReleaseRequest(Named(name), 0, 2)).code(), code);
  }
  v1::Request stop;
  stop.set_id(1);
  stop.mutable_stop();
  EXPECT_TRUE(Ask(stop).ok());
  EXPECT_TRUE(Ask(Open(Named(9))).ok());
  rig_.Advance(core::kRemembered);
  EXPECT_TRUE(Ask(ReleaseRequest(Named(9), 0, 2)).ok());
  rig_.Close();
}

TEST_F(SourceTest, LimitsAPeersPlans) {
  v1::Request request = NegotiateRequest(ticket(), *rig_.to.pool());
  for (size_t i = 1; i < core::kMaxPlansPerPeer; ++i) {
    request.mutable_negotiate()->set_destination_id(1000 + i);
    ASSERT_TRUE(Ask(request).ok());
  }
  request.mutable_negotiate()->set_destination_id(1);
  EXPECT_TRUE(Fails(Ask(request), Code::kResourceExhausted, "1024"));
}

TEST_F(SourceTest, TheOldestFetchHasThreeTurnsInFourAndCreditCannotBeBanked) {
  rig_.source.SetPeer(0, {.chunk_bytes = 16, .window = 1});
  v1::Request credit;
  credit.set_credit(UINT64_MAX);
  EXPECT_TRUE(Ask(credit).ok() && Ask(Fetch()).ok() && Ask(Fetch(0, 1)).ok());
  EXPECT_EQ(chunks_.size(), 1);
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(Ask(credit).ok());
  EXPECT_EQ(chunks_, (std::vector<uint64_t>{1, 1, 1, 2, 1, 1}));
}

TEST_F(SourceTest, FetchesOfOneOfferIntoTwoPoolsTakeTurns) {
  v1::Request other = NegotiateRequest(ticket(), *rig_.to.pool());
  other.mutable_negotiate()->set_destination_id(1000);
  ASSERT_TRUE(Ask(other).ok());
  rig_.source.SetPeer(0, {.chunk_bytes = 16, .window = 1});
  ASSERT_TRUE(Ask(Fetch()).ok());
  other = Fetch();
  other.mutable_fetch()->set_destination_id(1000);
  ASSERT_TRUE(Ask(other).ok());
  v1::Request credit;
  credit.set_credit(UINT64_MAX);
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(Ask(credit).ok());
  EXPECT_EQ(chunks_, (std::vector<uint64_t>{1, 1, 2}));
}

TEST(OfferNames, ANameIsTakenUntilItsEndIsForgotten) {
  FakeClock clock;
  core::OfferNames names(clock);
  EXPECT_TRUE(names.Claim({1}).ok());
  clock.now += 2 * core::kRemembered;
  EXPECT_TRUE(absl::IsAlreadyExists(names.Claim({1})));
  names.End({1}, /*named=*/true, OfferEnd::kExpired);
  clock.now += core::kRemembered - Duration(1);
  EXPECT_TRUE(absl::IsAlreadyExists(names.Claim({1})));
  EXPECT_EQ(names.Ended({1}), OfferEnd::kExpired);
  clock.now += Duration(1);
  EXPECT_TRUE(names.Claim({1}).ok());
}

}  // namespace
}  // namespace kvferry::test
