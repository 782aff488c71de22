#include <gtest/gtest.h>

#include <cstdint>
#include <span>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "kernels/cpu/targets.h"
// The list of targets comes first.
#include "hwy/targets.h"
#include "kernels/paged_copy.h"
#include "tests/kernels/cases.h"

namespace kvferry::kernels {
namespace {

void Execute(std::span<const Copy> copies, Stores stores,
             std::span<std::byte> /*memory*/) {
  RunOnCpu(copies, stores);
}

class CpuTest : public testing::TestWithParam<int64_t> {
 protected:
  CpuTest() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~CpuTest() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(CpuTest, RandomBatchesMatchTheOracle) {
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    ASSERT_EQ(CheckRandomBatch(seed, Execute), "") << "seed " << seed;
  }
}

TEST_P(CpuTest, EveryValueCastsAsInTheOracle) {
  EXPECT_EQ(CheckEveryCast(Execute), "");
}

TEST_P(CpuTest, OffsetsPassFourGibibytes) {
  EXPECT_EQ(CheckFarPages(Execute), "");
}

#ifdef __SSE__
TEST_P(CpuTest, SubnormalsSurviveInAThreadThatFlushesThem) {
  const auto flushing = [](std::span<const Copy> copies, Stores stores,
                           std::span<std::byte> /*memory*/) {
    constexpr unsigned kFlushBits = 0x8040;
    _mm_setcsr(_mm_getcsr() | kFlushBits);
    RunOnCpu(copies, stores);
    EXPECT_EQ(_mm_getcsr() & kFlushBits, kFlushBits);
    _mm_setcsr(_mm_getcsr() & ~kFlushBits);
  };
  EXPECT_EQ(CheckCastValues(Type::kBfloat16, Type::kFloat32, flushing), "");
}
#endif

INSTANTIATE_TEST_SUITE_P(Targets, CpuTest,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& info) {
                           return hwy::TargetName(info.param);
                         });

}  // namespace
}  // namespace kvferry::kernels
