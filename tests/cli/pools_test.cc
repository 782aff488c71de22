// The presets' strides, and the pattern that the benchmark's checks rest on.
#include <bit>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trial/pools/arrange.h"
#include "trial/pools/pattern.h"

namespace kvferry::trial {
namespace {

using ::testing::HasSubstr;
using Strides = std::vector<int64_t>;

constexpr int64_t P = 5, S = 7, H = 3, D = 16, L = 2, X = 8;
constexpr int64_t kOwnTensor = -1;

PoolSpec Spec(const std::string& words) {
  return ParseSpec("layers=2:heads=3:dim=16:page=7:" + words).value();
}

TEST(Presets, HaveTheEnginesStrides) {
  struct Expected {
    const char* layout;
    Strides key;
    int64_t value_at;
    Strides value = key;
  };
  const Expected table[] = {
      {"flash-attn-nhd", {S * H * D, H * D, D, 1}, P * S * H * D},
      {"flash-attn-hnd", {H * S * D, D, S * D, 1}, P * H * S * D},
      {"flashinfer-nhd", {2 * S * H * D, H * D, D, 1}, S * H * D},
      {"flashinfer-hnd", {2 * H * S * D, D, S * D, 1}, H * S * D},
      {"lbhnc", {2 * H * S * D, 2 * D, 2 * S * D, 1}, D},
      {"lbnhc", {2 * S * H * D, 2 * H * D, 2 * D, 1}, D},
      {"lhbnc", {2 * S * D, 2 * D, 2 * P * S * D, 1}, D},
      {"blhnc", {2 * L * H * S * D, 2 * D, 2 * S * D, 1}, D},
      {"blnhc", {2 * L * S * H * D, 2 * H * D, 2 * D, 1}, D},
      {"bhlnc", {2 * H * L * S * D, 2 * D, 2 * L * S * D, 1}, D},
      {"vllm-cpu",
       {H * D * S, 1, D * S, S},
       P * H * S * D,
       {H * S * D, D, S * D, 1}},
      {"rocm",
       {2 * H * D * S, X, D * S, S * X, 1},
       H * D * S,
       {2 * H * D * S, 1, D * S, S}},
      {"mla", {S * H * D, H * D, D, 1}, kOwnTensor},
      {"sglang", {S * H * D, H * D, D, 1}, kOwnTensor},
      {"trtllm", {2 * L * H * S * D, D, S * D, 1}, H * S * D},
      {"transformers", {H * S * D, D, S * D, 1}, kOwnTensor},
      {"transformers-paged", {S * H * D, H * D, D, 1}, kOwnTensor},
  };
  EXPECT_EQ(std::size(table), Layouts().size());
  for (const Expected& expected : table) {
    SCOPED_TRACE(expected.layout);
    const auto parts =
        Arrangement::Create(Spec(expected.layout), 0, P, S).value().Nowhere();
    const View& key = parts[0].layers[1];
    const View& value = parts[1].layers[1];
    EXPECT_EQ(key.strides, expected.key);
    EXPECT_EQ(value.strides, expected.value);
    const int64_t gap =
        static_cast<uint16_t*>(value.data) - static_cast<uint16_t*>(key.data);
    if (expected.value_at == kOwnTensor) {
      EXPECT_GE(gap, P * S * H * D);
    } else {
      EXPECT_EQ(gap, expected.value_at);
    }
  }
}

struct Filled {
  Filled(const std::string& origin, const std::string& words)
      : pattern(Spec(origin), Spec(words)) {
    const auto arrangement = Arrangement::Create(Spec(words), 0, P, S).value();
    bytes.resize(arrangement.bytes(), kPoison);
    parts = arrangement.At(bytes.data());
    pattern.Fill(parts, request);
  }

  const std::vector<int64_t> table = {4, 0, 2, 1, 3};
  const Request request = {.id = 3, .tokens = P * S - 2, .pages = table};
  Pattern pattern;
  std::vector<std::byte> bytes;
  std::vector<Part> parts;
};

TEST(Pattern, NoticesAChangeInAnyByte) {
  Filled pool("rocm", "rocm:fp8:layers=1:heads=1");
  ASSERT_TRUE(pool.pattern.Check(pool.parts, pool.request).ok());
  for (int64_t i = 0; i < 2 * P * S * D; ++i) {
    pool.bytes[i] ^= std::byte{1};
    ASSERT_FALSE(pool.pattern.Check(pool.parts, pool.request).ok()) << i;
    pool.bytes[i] ^= std::byte{1};
  }
}

TEST(Pattern, TellsRequestsPagesAndPartsApart) {
  Filled pool("vllm", "vllm");
  const auto check = [&](const Request& request) {
    return std::string(pool.pattern.Check(pool.parts, request).message());
  };
  EXPECT_THAT(check({4, pool.request.tokens, pool.table}),
              HasSubstr("token 0"));
  const std::vector<int64_t> swapped = {4, 2, 0, 1, 3};
  EXPECT_THAT(check({3, pool.request.tokens, swapped}), HasSubstr("token 7"));
  std::swap(pool.parts[0].layers, pool.parts[1].layers);
  EXPECT_THAT(check(pool.request), HasSubstr("wrong bytes"));
  EXPECT_FALSE(pool.pattern.CheckPoisoned(pool.parts, pool.request).ok());
  Poison(pool.bytes);
  EXPECT_TRUE(pool.pattern.CheckPoisoned(pool.parts, pool.request).ok());
}

TEST(Pattern, WidensAndScalesLikeTheHardware) {
  const Filled narrow("nhd:bf16", "nhd:bf16");
  const Filled wide("nhd:bf16", "nhd:fp32:scale=0.25");
  const auto* halves = static_cast<uint16_t*>(narrow.parts[0].layers[0].data);
  const auto* floats = static_cast<float*>(wide.parts[0].layers[0].data);
  for (int64_t i = 0; i < S * H * D; ++i) {
    ASSERT_EQ(floats[i], 4 * std::bit_cast<float>(uint32_t{halves[i]} << 16));
  }
  EXPECT_NE(floats[0], floats[1]);
}

}  // namespace
}  // namespace kvferry::trial
