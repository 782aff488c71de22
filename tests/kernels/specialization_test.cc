#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "kernels/layout.h"
#include "kernels/paged_copy.h"
#include "kernels/precision.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/oracle.h"

namespace kvferry::kernels {
namespace {

constexpr Shape kShape{.parts = 2, .heads = 4, .dim = 64};

Layout Pool(const char* order, int64_t page_size = 16, int64_t split = 0,
            Type type = Type::kBfloat16) {
  return DenseLayout(order, kShape, type, page_size, 10, split);
}

Kind KindOf(const Layout& source, const Layout& destination,
            const Shape& shape = kShape) {
  return PagedCopy::Create(shape, source, destination, false)->kind();
}

TEST(KindTest, TheSameOrderIsAByteCopy) {
  for (const char* order : {"KPSHD", "PHSKD", "PKHDS"}) {
    EXPECT_EQ(KindOf(Pool(order), Pool(order, 64)), Kind::kByteCopy) << order;
  }
  EXPECT_EQ(KindOf(Pool("PKHDSx", 16, 8), Pool("PKHDSx", 16, 8)),
            Kind::kByteCopy);
  EXPECT_EQ(KindOf(Pool("PKHSDx", 16, 8), Pool("KPHSD")), Kind::kByteCopy);
}

TEST(KindTest, AxesOfExtentOneHaveNoOrder) {
  EXPECT_EQ(KindOf(Pool("PKSHD"), Pool("PKHSD"), {2, 1, 64}), Kind::kByteCopy);
  EXPECT_EQ(KindOf(Pool("PKSHD", 1), Pool("PKHSD", 1)), Kind::kByteCopy);
}

TEST(KindTest, AnotherOrderIsARelayout) {
  EXPECT_EQ(KindOf(Pool("PKSHD"), Pool("PKHSD")), Kind::kRelayout);
  EXPECT_EQ(KindOf(Pool("PKHSD"), Pool("PKHDS")), Kind::kRelayout);
  EXPECT_EQ(KindOf(Pool("PKHDSx", 16, 8), Pool("PKHDSx", 16, 16)),
            Kind::kRelayout);
}

TEST(KindTest, AnotherTypeOrAScaleIsACast) {
  const Layout pool = Pool("PKHSD");
  EXPECT_EQ(KindOf(pool, Pool("PKHSD", 16, 0, Type::kFloat16)), Kind::kCast);
  EXPECT_EQ(PagedCopy::Create(kShape, pool, pool, true)->kind(), Kind::kCast);
}

TEST(CreateTest, OpaqueElementsMoveOnlyToTheirLike) {
  const Layout typed = Pool("PKHSD");
  Layout opaque = typed;
  opaque.type = Type::kOpaque;
  Layout narrow = opaque;
  narrow.element_bytes = 1;
  EXPECT_NE(PagedCopy::Create(kShape, opaque, opaque, false), nullptr);
  EXPECT_EQ(PagedCopy::Create(kShape, opaque, opaque, true), nullptr);
  EXPECT_EQ(PagedCopy::Create(kShape, opaque, typed, false), nullptr);
  EXPECT_EQ(PagedCopy::Create(kShape, typed, opaque, false), nullptr);
  EXPECT_EQ(PagedCopy::Create(kShape, opaque, narrow, false), nullptr);
}

TEST(OracleTest, GivesKnownValues) {
  const auto e4m3 = [](uint32_t bfloat16) {
    return oracle::Cast(Type::kBfloat16, Type::kFloat8E4m3, bfloat16, {});
  };
  EXPECT_EQ(e4m3(0x3f80), 0x38);  // 1
  EXPECT_EQ(e4m3(0x3f88), 0x38);  // 1.0625 ties down to even.
  EXPECT_EQ(e4m3(0x3f98), 0x3a);  // 1.1875 ties up to even.
  EXPECT_EQ(e4m3(0x3b00), 0x01);  // 2^-9
  EXPECT_EQ(e4m3(0x8000), 0x80);  // -0
  EXPECT_EQ(e4m3(0xff7f), 0xfe);  // The lowest bfloat16 saturates.
  EXPECT_EQ(e4m3(0x7f80), 0x7f);  // Infinity becomes NaN.
}

TEST(PrecisionTest, APowerOfTwoIsOneFactor) {
  EXPECT_EQ(ScaleBetween(0.3F, 0.3F), (Scale{1, 1}));
  EXPECT_EQ(ScaleBetween(0.3F, 1.2F), (Scale{0.25F, 1}));
  EXPECT_EQ(ScaleBetween(0.3F, 0.7F), (Scale{0.3F, 0.7F}));
  EXPECT_EQ(ScaleBetween(0x1p100F, 0x1p-100F), (Scale{0x1p100F, 0x1p-100F}));
}

bool EveryValueSurvives(Type from, float from_scale, Type to, float to_scale) {
  const Scale scale = ScaleBetween(from_scale, to_scale);
  for (uint32_t code = 0; code >> (8 * oracle::Width(from)) == 0; ++code) {
    const double before = oracle::Value(from, code);
    const double after = oracle::Value(to, oracle::Cast(from, to, code, scale));
    if (std::isfinite(before) && before * from_scale != after * to_scale) {
      return false;
    }
  }
  return true;
}

TEST(PrecisionTest, LosslessMeansThatEveryValueSurvives) {
  for (const Type from : oracle::kCastTypes) {
    if (from == Type::kFloat32) continue;
    for (const Type to : oracle::kCastTypes) {
      for (const float a : {1.0F, 0.5F, 3.0F, 0.3F, 0x1p-16F, 0x1p-17F}) {
        for (const float b : {1.0F, 0.3F, 0x1p-8F}) {
          EXPECT_EQ(IsLossless(from, a, to, b),
                    EveryValueSurvives(from, a, to, b))
              << static_cast<int>(from) << " at " << a << " to "
              << static_cast<int>(to) << " at " << b;
        }
      }
    }
  }
}

TEST(PrecisionTest, Float32FitsOnlyInItself) {
  EXPECT_TRUE(IsLossless(Type::kFloat32, 0.3F, Type::kFloat32, 0.3F));
  EXPECT_FALSE(IsLossless(Type::kFloat32, 1, Type::kFloat32, 2));
  EXPECT_FALSE(IsLossless(Type::kFloat32, 1, Type::kBfloat16, 1));
}

}  // namespace
}  // namespace kvferry::kernels
