#include <random>
#include <set>

#include "agent/plan/cover.h"
#include "agent/plan/overlap.h"
#include "gtest/gtest.h"
#include "tests/core/rig.h"
#include "tests/core/status_matcher.h"

namespace kvferry::test {
namespace {

plan::PlanPtr PlanOf(const PoolShape& from, const PoolShape& to) {
  return plan::MakePlan(TestPool(from).pool()->geometry,
                        TestPool(to).pool()->geometry)
      .value();
}

// Whether a kernel does more than copy runs of bytes.
bool Reorders(const plan::Plan& plan) {
  return std::any_of(plan.forms.begin(), plan.forms.end(),
                     [](const auto& form) {
                       return form->direct().kind() != kernels::Kind::kByteCopy;
                     });
}

TEST(Plan, IdenticalLayoutsRelocateWhateverThePoolsSizes) {
  for (const Order& order : kEngineOrders) {
    for (int variant = 0; variant < 16; ++variant) {
      const PoolShape from{.order = order,
                           .pages = variant & 1 ? 1 : 4,
                           .slots = variant & 2 ? 1 : 3,
                           .heads = variant & 4 ? 1 : 2};
      PoolShape to = from;
      to.pages = variant & 8 ? 1 : 7;
      const plan::PlanPtr plan = PlanOf(from, to);
      SCOPED_TRACE(testing::Message() << order.key << " " << variant);
      EXPECT_EQ(plan->mode, plan::Mode::kRelocate) << plan->reason;
      EXPECT_FALSE(Reorders(*plan));
    }
  }
}

TEST(Plan, LayoutsRelocateExactlyWhenTheirPagesLookAlike) {
  // For each of kEngineOrders: how slots, heads, dims and parts mix in a page.
  constexpr std::array<std::string_view, kEngineOrders.size()> kInner = {
      "SHD",  "HSD",  "SHD",  "HSD", "HS2D", "SH2D", "HS2D",
      "HS2D", "SH2D", "HS2D", "cpu", "rocm", "SHD",  "HSD"};
  // In these, a page's heads lie apart, which is not how the others have them.
  const auto apart = [](size_t i) { return i == 6 || i == 9; };
  for (size_t a = 0; a < kInner.size(); ++a) {
    for (size_t b = 0; b < kInner.size(); ++b) {
      const plan::PlanPtr plan =
          PlanOf({.order = kEngineOrders[a], .slots = 3},
                 {.order = kEngineOrders[b], .slots = 3});
      EXPECT_EQ(plan->mode == plan::Mode::kRelocate,
                kInner[a] == kInner[b] && apart(a) == apart(b))
          << kEngineOrders[a].key << " to " << kEngineOrders[b].key << ": "
          << plan->reason;
    }
  }
}

TEST(Plan, SomeOfTheHeadsRelocateOnlyWhereTheyAreOneRun) {
  const auto mode = [](std::string_view order) {
    return PlanOf({.order = {order}, .heads = 4, .total_heads = 4},
                  {.order = {order}, .first_head = 2, .total_heads = 4})
        ->mode;
  };
  EXPECT_EQ(mode("L2PHSD"), plan::Mode::kRelocate);
  EXPECT_EQ(mode("LPHS2D"), plan::Mode::kRelocate);
  EXPECT_EQ(mode("L2PSHD"), plan::Mode::kConvert);
  EXPECT_EQ(mode("LPSH2D"), plan::Mode::kConvert);
}

TEST(Plan, TheWireCarriesTheNarrowerTypeAndOnlyWideningIsLossless) {
  const plan::PlanPtr widen = PlanOf({}, {.dtype = "float32"});
  const plan::PlanPtr narrow = PlanOf({.dtype = "float32"}, {});
  constexpr int kElements = 2 * 2 * 2 * 4;  // Layers, parts, heads and dims.
  EXPECT_EQ(widen->token_bytes, 2 * kElements);
  EXPECT_EQ(narrow->token_bytes, 2 * kElements);
  EXPECT_TRUE(widen->loss.ok());
  EXPECT_TRUE(Fails(narrow->loss, Code::kFailedPrecondition, "lossy=True"));
}

TEST(Cover, DealsEachHeadOnceOrNamesOneThatNobodyHas) {
  constexpr int kHeads = 6;
  std::mt19937 random(1);
  const PoolShape whole{.heads = kHeads, .total_heads = kHeads};
  const auto destination = TestPool(whole).pool()->geometry;
  int refusals = 0;
  for (int round = 0; round < 300; ++round) {
    std::vector<plan::Holding> plans(1 + random() % 6);
    std::set<int> missing = {0, 1, 2, 3, 4, 5};
    for (auto& [plan, first_token, tokens] : plans) {
      if (random() % 8 == 0) continue;
      PoolShape shape = whole;
      shape.heads = 1 + random() % kHeads;
      shape.first_head = random() % (kHeads - shape.heads + 1);
      for (int i = 0; i < shape.heads; ++i) missing.erase(shape.first_head + i);
      plan = PlanOf(shape, whole);
    }
    const auto shares =
        plan::Cover(*destination, plan::Everything(*destination), {0, 1}, plans,
                    random() % 8);
    if (!missing.empty()) {
      ++refusals;
      EXPECT_TRUE(Fails(shares.status(), Code::kFailedPrecondition,
                        "head " + std::to_string(*missing.begin())));
      continue;
    }
    std::vector<int> dealt(destination->planes.size() * kHeads);
    for (const plan::Share& share : shares.value()) {
      for (size_t i = 0; i < dealt.size(); ++i) {
        const plan::Heads& heads = share.plan->selection[i / kHeads];
        dealt[i] += i % kHeads >= heads.first && i % kHeads < heads.end();
      }
    }
    EXPECT_EQ(dealt, std::vector<int>(dealt.size(), 1)) << round;
  }
  EXPECT_GT(refusals, 50);
  EXPECT_LT(refusals, 250);
}

TEST(Cover, RanksSpreadOverCopies) {
  const PoolShape latent{.order = {"LPSHD"}, .heads = 1, .total_heads = 1};
  const std::vector<plan::Holding> copies(4, {PlanOf(latent, latent)});
  const plan::Plan& plan = *copies[0].plan;
  std::set<ptrdiff_t> read;
  for (int rank = 0; rank < 4; ++rank) {
    const auto shares =
        plan::Cover(*plan.destination, plan.selection, {0, 1}, copies, rank)
            .value();
    ASSERT_EQ(shares.size(), 1);
    read.insert(shares[0].source);
  }
  EXPECT_EQ(read, (std::set<ptrdiff_t>{0, 1, 2, 3}));
}

TEST(Cover, DealsEachTokenOnceOrNamesOneThatNobodyHas) {
  constexpr int kTokens = 60;
  std::mt19937 random(1);
  const auto any_shard = [&] {
    PoolShape shape{.token_ranks = static_cast<int>(1 + random() % 3),
                    .token_block = static_cast<int>(1 + random() % 4)};
    shape.token_rank = random() % shape.token_ranks;
    return shape;
  };
  int refusals = 0;
  for (int round = 0; round < 400; ++round) {
    const PoolShape to = any_shard();
    std::set<int> missing;
    for (int place = 0; to.TokenAt(place) < kTokens; ++place)
      missing.insert(to.TokenAt(place));
    const std::multiset<int> wanted(missing.begin(), missing.end());
    std::vector<plan::Holding> sources(1 + random() % 9);
    std::vector<std::set<int>> held;
    for (auto& [plan, first_token, tokens] : sources) {
      const PoolShape from = any_shard();
      plan = PlanOf(from, to);
      first_token = random() % 3 == 0 ? random() % kTokens : 0;
      tokens = random() % 3 == 0 ? first_token + random() % kTokens : kTokens;
      held.emplace_back();
      for (int place = from.Held(first_token); from.TokenAt(place) < tokens;
           ++place) {
        held.back().insert(from.TokenAt(place));
        missing.erase(from.TokenAt(place));
      }
    }
    const plan::Geometry& pool = *sources[0].plan->destination;
    const auto shares = plan::Cover(pool, plan::Everything(pool),
                                    {0, kTokens, plan::Residues(pool.tokens)},
                                    sources, random() % 8);
    if (!missing.empty()) {
      ++refusals;
      ASSERT_TRUE(
          Fails(shares.status(), Code::kFailedPrecondition, "covers token"));
      const std::string message(shares.status().message());
      EXPECT_TRUE(missing.contains(
          std::stoi(message.substr(message.find_first_of("0123456789")))))
          << message;
      continue;
    }
    std::multiset<int> dealt;
    for (const plan::Share& share : shares.value()) {
      share.tokens.residues.ForEach(
          {share.tokens.begin, share.tokens.end}, [&](plan::Slice run) {
            for (int token = run.from; token < run.to; ++token) {
              EXPECT_TRUE(held[share.source].contains(token));
              dealt.insert(token);
            }
            return true;
          });
    }
    EXPECT_EQ(dealt, wanted) << round;
  }
  EXPECT_GT(refusals, 50);
  EXPECT_LT(refusals, 350);
}

bool SharesAByte(const plan::Geometry& geometry) {
  std::set<int64_t> bytes;
  for (const plan::Plane& plane : geometry.planes) {
    std::vector<int64_t> starts = {plane.offset};
    for (size_t axis = 0; axis < plane.shape.size(); ++axis) {
      const size_t count = starts.size();
      for (size_t i = 0; i < count * (plane.shape[axis] - 1); ++i) {
        starts.push_back(starts[i] + plane.strides[axis]);
      }
    }
    for (const int64_t start : starts) {
      for (int i = 0; i < plane.element.bytes; ++i) {
        if (!bytes.insert(start + i).second) return true;
      }
    }
  }
  return false;
}

TEST(CheckNoOverlap, AgreesWithBruteForce) {
  std::mt19937 random(2);
  constexpr int kRounds = 5000;
  int overlapping = 0;
  for (int round = 0; round < kRounds; ++round) {
    plan::Geometry geometry{.parts = {"key"}};
    geometry.planes.resize(1 + random() % 3);
    for (plan::Plane& plane : geometry.planes) {
      plane.element.bytes = 1 << random() % 3;
      plane.offset = random() % 64;
      for (size_t axis = 0; axis < plane.shape.size(); ++axis) {
        plane.shape[axis] = random() % 2 ? 1 : 2 + random() % 2;
        plane.strides[axis] =
            (static_cast<int>(random() % 81) - 40) * plane.element.bytes;
      }
    }
    const bool expected = SharesAByte(geometry);
    overlapping += expected;
    ASSERT_EQ(!plan::CheckNoOverlap(geometry).ok(), expected) << round;
  }
  EXPECT_GT(overlapping, kRounds / 5);
  EXPECT_LT(overlapping, kRounds * 4 / 5);
}

TEST(CheckNoOverlap, DecidesEveryEnginesLayout) {
  for (const Order& order : kEngineOrders) {
    const TestPool pool({.order = order, .pages = 50, .slots = 16, .dim = 16});
    EXPECT_TRUE(plan::CheckNoOverlap(*pool.pool()->geometry).ok()) << order.key;
  }
}

}  // namespace
}  // namespace kvferry::test
