// Runs the fuzz targets without libFuzzer, so that every build does.
#include <random>

#include "gtest/gtest.h"
#include "tests/fuzz/targets.h"

namespace kvferry::fuzz {
namespace {

constexpr int kMutations = 3000;

void Mutate(std::mt19937& random, std::string& input) {
  const size_t at = random() % (input.size() + 1);
  const auto byte = static_cast<char>(random() % (random() % 2 ? 16 : 256));
  switch (random() % 8) {
    case 0:
      input.insert(at, 1, byte);
      break;
    case 1:
      input.erase(at, 1);
      break;
    default:
      input.replace(at, 1, 1, byte);
  }
}

class FuzzTarget : public testing::TestWithParam<int> {};

TEST_P(FuzzTarget, SurvivesItsSeedsAndTheirMutations) {
  const Target& target = *kTargets[GetParam()];
  const std::vector<std::string> seeds = target.seeds();
  EXPECT_TRUE(target.run(seeds.front()));
  for (const std::string& seed : seeds) target.run(seed);
  std::mt19937 random(GetParam());
  int accepted = 0;
  for (int i = 0; i < kMutations; ++i) {
    std::string input = seeds[random() % seeds.size()];
    for (int left = 1 << random() % 4; left > 0; --left) Mutate(random, input);
    accepted += target.run(input);
  }
  // Mutations that all pass, or all fail at the door, would show little.
  EXPECT_GT(accepted, 10);
  EXPECT_LT(accepted, kMutations - 10);
}

INSTANTIATE_TEST_SUITE_P(All, FuzzTarget,
                         testing::Range<int>(0, kTargets.size()),
                         [](const auto& info) {
                           return std::string(kTargets[info.param]->name);
                         });

}  // namespace
}  // namespace kvferry::fuzz
