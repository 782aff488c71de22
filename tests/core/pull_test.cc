// What a pull does with answers that no honest source sends.
#include <cstring>

#include "gtest/gtest.h"
#include "tests/core/rig.h"
#include "tests/core/status_matcher.h"

namespace kvferry::test {
namespace {

bool IsGrant(const v1::Frame& frame) { return frame.reply().has_grant(); }
bool IsChunk(const v1::Frame& frame) { return frame.has_chunk(); }

// Changes the first frame of a kind, and returns the pull's error.
absl::Status PullWith(bool (*wanted)(const v1::Frame&),
                      const std::function<void(v1::Frame&)>& change,
                      bool verify = false) {
  Rig rig({{.mappable = wanted == IsGrant}}, {});
  rig.Offer();
  rig.Pull({.verify = verify});
  change(rig.RunUntil(wanted));
  rig.Close();
  EXPECT_EQ(rig.ended.at(1), OfferEnd::kReleased);
  EXPECT_EQ(rig.Arrived(), rig.result->ok());
  return rig.result->status();
}

TEST(Pull, ChecksAGrantsTokensAndPages) {
  using G = v1::Grant;
  const auto with = [](void (*change)(G&)) {
    return PullWith(IsGrant, [&](v1::Frame& frame) {
      change(*frame.mutable_reply()->mutable_grant());
    });
  };
  EXPECT_TRUE(with([](G& g) { g.set_ready_layers(UINT32_MAX); }).ok());
  for (const absl::Status& status :
       {with([](G& g) { g.set_pages(0, 4); }),
        with([](G& g) { g.set_pages(2, -1); }),
        with([](G& g) { g.add_pages(0); }), with([](G& g) { g.clear_pages(); }),
        with([](G& g) { g.set_tokens(7); }),
        with([](G& g) { g.set_tokens(INT64_MAX); }),
        with([](G& g) { g.set_first_token(-2); }),
        with([](G& g) { g.set_first_token(6); })}) {
    EXPECT_TRUE(Fails(status, Code::kDataLoss, "peer 127.0.0.1:7400"));
  }
  EXPECT_TRUE(Fails(with([](G& g) {
                      g.set_tokens(7);
                      g.add_pages(0);
                    }),
                    Code::kInvalidArgument, "the block table has 3"));
}

TEST(Pull, ChecksAChunksPlaceAndLength) {
  const std::vector<plan::Slice> slices = {
      {-1, 3}, {3, 3}, {4, 0}, {0, 21}, {0, 1}, {INT64_MIN, INT64_MAX}};
  for (const plan::Slice& slice : slices) {
    const absl::Status status = PullWith(IsChunk, [&](v1::Frame& frame) {
      std::memcpy(frame.mutable_chunk()->data() + 8, &slice, sizeof slice);
    });
    EXPECT_TRUE(Fails(status, Code::kDataLoss, "does not fit"));
  }
  EXPECT_TRUE(Fails(
      PullWith(IsChunk, [](v1::Frame& f) { f.mutable_chunk()->pop_back(); }),
      Code::kDataLoss, "does not fit"));
}

TEST(Pull, VerifyCatchesChangedBytesAndRightBytesInTheWrongPlace) {
  const auto flip = [](v1::Frame& f) { f.mutable_chunk()->back() ^= 1; };
  const auto shift = [](v1::Frame& f) {
    ++(*f.mutable_chunk())[8];
    ++(*f.mutable_chunk())[16];
  };
  EXPECT_TRUE(Fails(PullWith(IsChunk, flip, true), Code::kDataLoss, "digest"));
  EXPECT_TRUE(Fails(PullWith(IsChunk, shift, true), Code::kDataLoss, "digest"));
}

TEST(Pull, APeersErrorIsNeverSuccessAndIsSafeToShow) {
  for (const int code : {0, -1, 17}) {
    const absl::Status status = PullWith(IsGrant, [&](v1::Frame& frame) {
      v1::Error& error = *frame.mutable_reply()->mutable_error();
      error.set_code(code);
      error.set_message("a\n\xff" + std::string(1 << 20, 'b'));
    });
    EXPECT_TRUE(Fails(status, Code::kUnknown, "a\\x0a\\xffb"));
    EXPECT_LT(status.message().size(), 4096);
  }
}

TEST(Pull, OneSourceCannotFillAnothersShare) {
  Rig rig({{.heads = 1}, {.first_head = 1, .heads = 1}}, {});
  rig.Offer();
  rig.Pull();
  Rig::Packet forged{1, rig.RunUntil(IsChunk)};
  forged.frame.mutable_chunk()->back() ^= 1;
  ASSERT_EQ(rig.packets.front().source, 0);
  rig.Deliver(forged);
  rig.Close();
  EXPECT_TRUE(rig.result->ok() && rig.Arrived());
}

TEST(Progress, TakesEachPositionOnce) {
  core::Progress progress;
  EXPECT_TRUE(progress.Add({4, 8}));
  for (const plan::Slice slice :
       {plan::Slice{4, 8}, {0, 5}, {7, 9}, {5, 6}, {2, 10}}) {
    EXPECT_FALSE(progress.Add(slice));
  }
  EXPECT_EQ(progress.prefix(), 0);
  EXPECT_TRUE(progress.Add({0, 4}));
  EXPECT_EQ(progress.prefix(), 8);
  EXPECT_FALSE(progress.Add({0, 4}));
}

}  // namespace
}  // namespace kvferry::test
