// The CUDA kernel's index and cast code, over whole grids on the CPU.
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "kernels/cuda/job.h"
#include "kernels/cuda/launch_writer.h"
#include "kernels/paged_copy.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/cuda_emulation.h"

namespace kvferry::kernels::cuda {
namespace {

Executor Emulator(uint32_t blocks, size_t buffer_bytes = 1 << 16) {
  return [=](std::span<const Copy> copies, Stores, std::span<std::byte>) {
    ASSERT_TRUE(LaunchWriter::Fits(copies, buffer_bytes));
    for (LaunchWriter writer(copies); !writer.done();) {
      std::vector<std::byte> buffer(buffer_bytes);
      const Launch launch = writer.Next(buffer);
      ASSERT_GT(launch.jobs, 0);
      EmulateGrid(buffer.data(), launch, blocks * kBlockThreads);
    }
  };
}

TEST(CudaEmulationTest, RandomBatchesMatchTheOracle) {
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    // The smallest buffer makes many of the batches span several launches.
    const Executor emulator = Emulator(1 + seed % 3, seed % 2 ? 4096 : 1 << 16);
    ASSERT_EQ(CheckRandomBatch(seed, emulator), "") << "seed " << seed;
  }
}

TEST(CudaEmulationTest, EveryValueCastsAsInTheOracle) {
  EXPECT_EQ(CheckEveryCast(Emulator(2)), "");
}

TEST(CudaEmulationTest, OffsetsPassFourGibibytes) {
  EXPECT_EQ(CheckFarPages(Emulator(1)), "");
}

TEST(CudaEmulationTest, ATableLongerThanTheBufferIsCut) {
  constexpr int kTokens = 5000;
  const Layout layout = DenseLayout("PSHD", {}, Type::kFloat32, 1, kTokens);
  const auto op = PagedCopy::Create({}, layout, layout, false);
  std::vector<int32_t> reversed(kTokens);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  std::vector<int32_t> from(reversed.rbegin(), reversed.rend());
  std::vector<int32_t> to(kTokens);
  const Copy copy{op.get(),
                  {reinterpret_cast<std::byte*>(from.data()), reversed.data()},
                  {reinterpret_cast<std::byte*>(to.data())},
                  kTokens};
  Emulator(1, 4096)({&copy, 1}, Stores::kCached, {});
  EXPECT_EQ(to, reversed);
}

TEST(DivisorTest, AgreesWithDivision) {
  std::mt19937 random(7);
  for (int i = 0; i < 100000; ++i) {
    const uint32_t d = 1 + (random() >> (2 + i % 30));
    const uint32_t n = i % 3 == 0 ? INT32_MAX / d * d - 1 : random() >> 1;
    uint32_t quotient = n;
    ASSERT_EQ(Divisor(d).Split(quotient), n % d) << n << " / " << d;
    ASSERT_EQ(quotient, n / d) << n << " / " << d;
  }
}

// The launch for `layers` copies of 64 tokens between aligned pools.
class Planned {
 public:
  static constexpr Shape kShape{.heads = 8, .dim = 128};

  Planned(const Layout& in, const Layout& out, int layers = 1) {
    const auto op = PagedCopy::Create(kShape, in, out, false);
    static constexpr int32_t kTables[2][4] = {{3, 1, 0, 2}, {0, 2, 3, 1}};
    alignas(16) static std::byte never_touched;
    const std::vector<Copy> copies(layers, {op.get(),
                                            {&never_touched, kTables[0]},
                                            {&never_touched, kTables[1]},
                                            64});
    LaunchWriter writer(copies);
    launch_ = writer.Next(buffer_);
    EXPECT_TRUE(writer.done());
    memcpy(&job_, buffer_.data(), sizeof job_);
  }

  const Job& job() const { return job_; }
  uint32_t jobs() const { return launch_.jobs; }
  size_t table_bytes() const { return buffer_.size() - launch_.tables_begin; }

 private:
  std::vector<std::byte> buffer_{1 << 17};
  Launch launch_;
  Job job_;
};

Layout Pool(const char* order, Type type = Type::kBfloat16, int64_t split = 0) {
  return DenseLayout(order, Planned::kShape, type, 16, 4, split);
}

TEST(CudaPlanTest, OneLaunchCoversAllLayersAndHoldsEachTableOnce) {
  const Planned planned(Pool("PHSD"), Pool("PSHD"), 160);
  EXPECT_EQ(planned.jobs(), 160);
  EXPECT_EQ(planned.table_bytes(), 2 * 16);
}

TEST(CudaPlanTest, EngineLayoutsMoveSixteenBytesAtATime) {
  const Layout split = Pool("PHDSx", Type::kBfloat16, 8);
  for (const Planned& planned :
       {Planned(Pool("PHSD"), Pool("PSHD")), Planned(Pool("PSHD"), split),
        Planned(split, split), Planned(Pool("PHDS"), Pool("PHDS"))}) {
    EXPECT_EQ(planned.jobs(), 1);
    EXPECT_EQ(planned.job().method, Method::kMove);
    EXPECT_EQ(planned.job().unit_bytes, 16);
  }
}

TEST(CudaPlanTest, CastsAndTransposedKeysGoInPatches) {
  const Type fp8 = Type::kFloat8E4m3;
  for (const Planned& planned : {Planned(Pool("PHSD"), Pool("PSHD", fp8)),
                                 Planned(Pool("PHSD"), Pool("PHDS")),
                                 Planned(Pool("PHDS", fp8), Pool("PSHD"))}) {
    EXPECT_EQ(planned.jobs(), 1);
    EXPECT_EQ(planned.job().method, Method::kPatch);
  }
}

TEST(CudaPlanTest, ATokenPastTheLimitIsRefused) {
  const Shape shape{.dim = kMaxCount};
  const Layout layout = DenseLayout("PD", shape, Type::kBfloat16, 1, 1);
  const auto op = PagedCopy::Create(shape, layout, layout, false);
  const Copy copy{.op = op.get(), .tokens = 1};
  EXPECT_FALSE(LaunchWriter::Fits({&copy, 1}, 1 << 20));
}

}  // namespace
}  // namespace kvferry::kernels::cuda
