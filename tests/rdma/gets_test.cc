// How copies become gets, and how gets take turns. No network is involved.
#include "agent/data/split_into_gets.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>

#include "agent/plan/pool_memory.h"

namespace kvferry {
namespace {

using transport::Get;
using transport::GetWindow;

// Bytes, with the axes [page, slot, part, head, dim].
struct Tensor {
  using Index = std::array<int64_t, 5>;

  Tensor(const Index& shape, const std::array<int, 5>& inner_first,
         int padded_axis) {
    int64_t size = 1;
    for (const int axis : inner_first) {
      strides[axis] = size;
      size *= shape[axis] + (axis == padded_axis);
    }
    bytes.resize(size);
    layout = {.page_size = shape[1],
              .split = shape[4],
              .page = strides[0],
              .slot = strides[1],
              .part = strides[2],
              .head = strides[3],
              .dim_inner = strides[4]};
  }

  int64_t At(const Index& index) const {
    return std::inner_product(index.begin(), index.end(), strides.begin(),
                              int64_t{0});
  }

  Index strides = {};
  std::vector<std::byte> bytes;
  kernels::Layout layout;
};

TEST(GetsFor, MovesExactlyTheNamedBytes) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](int64_t n) { return int64_t(1 + random() % n); };
    const Tensor::Index shape = {5, upto(6), upto(2), upto(3), upto(9)};
    std::array order = {4, 3, 2, 1, 0};
    std::shuffle(order.begin() + random() % 2, order.end(), random);
    Tensor from(shape, order, upto(8));
    Tensor to(shape, order, upto(8));
    for (std::byte& byte : from.bytes) byte = std::byte(1 + random() % 255);
    std::array<int32_t, 5> from_pages = {0, 1, 2, 3, 4};
    std::array to_pages = from_pages;
    if (random() % 2 == 0) std::ranges::shuffle(from_pages, random);
    if (random() % 2 == 0) std::ranges::shuffle(to_pages, random);
    const int64_t end = upto(5 * shape[1]);
    const int64_t begin = upto(end) - 1;

    std::vector expected = to.bytes;
    const int64_t each = shape[2] * shape[3] * shape[4];
    for (int64_t i = begin * each; i < end * each; ++i) {
      const int64_t entry = i / each / shape[1];
      Tensor::Index index = {from_pages[entry], i / each % shape[1],
                             i % each / shape[4] / shape[3],
                             i / shape[4] % shape[3], i % shape[4]};
      const std::byte value = from.bytes[from.At(index)];
      index[0] = to_pages[entry];
      expected[to.At(index)] = value;
    }

    const auto op = kernels::PagedCopy::Create({shape[2], shape[3], shape[4]},
                                               from.layout, to.layout, false);
    const kernels::Copy copy = {op.get(),
                                {from.bytes.data(), from_pages.data(), begin},
                                {to.bytes.data(), to_pages.data(), begin},
                                end - begin};
    int64_t moved = 0;
    for (const Get& get : data::GetsFor({{{copy}}})) {
      const uint64_t offset =
          get.from - reinterpret_cast<uintptr_t>(from.bytes.data());
      ASSERT_LE(offset + get.bytes, from.bytes.size());
      std::memcpy(get.to, &from.bytes[offset], get.bytes);
      moved += get.bytes;
    }
    ASSERT_TRUE(to.bytes == expected);
    ASSERT_EQ(moved, (end - begin) * each);
  }
}

std::vector<size_t> SizesOfGets(int64_t page_bytes, std::vector<int32_t> pages,
                                int64_t tokens_per_copy,
                                bool one_region = true) {
  Tensor pool({8, 1, 1, 1, page_bytes}, {4, 3, 2, 1, 0}, -1);
  const auto op = kernels::PagedCopy::Create({1, 1, page_bytes}, pool.layout,
                                             pool.layout, false);
  std::vector<data::RemoteCopy> copies;
  for (int64_t first = 0; first < pages.size(); first += tokens_per_copy) {
    copies.push_back({{op.get(),
                       {pool.bytes.data(), pages.data(), first},
                       {pool.bytes.data(), nullptr, first},
                       tokens_per_copy},
                      one_region ? 0 : static_cast<int>(first)});
  }
  std::vector<size_t> sizes;
  for (const Get& get : data::GetsFor(copies)) sizes.push_back(get.bytes);
  return sizes;
}

TEST(GetsFor, JoinsNeighboursAndCutsLongRuns) {
  using Sizes = std::vector<size_t>;
  EXPECT_EQ(SizesOfGets(100, {4, 5, 6, 1}, 4), (Sizes{100, 300}));
  EXPECT_EQ(SizesOfGets(100, {4, 5, 6, 7}, 2), (Sizes{400}));
  EXPECT_EQ(SizesOfGets(100, {4, 5, 6, 7}, 2, /*one_region=*/false),
            (Sizes{200, 200}));
  EXPECT_EQ(SizesOfGets(100000, {4, 5, 6}, 3), (Sizes{150000, 150000}));
  EXPECT_EQ(SizesOfGets(262147, {3}, 1), (Sizes{131073, 131074}));
}

TEST(SuitsGets, WantsLongPiecesThatOnlyRelocate) {
  static std::array<uint16_t, 1 << 16> memory;
  const auto pool = [](std::vector<int64_t> shape, std::vector<int64_t> strides,
                       const char* type = "float16") {
    const View view{.data = memory.data(),
                    .dtype = type,
                    .shape = std::move(shape),
                    .strides = std::move(strides)};
    const std::vector<Part> parts = {{"key", {view}}};
    return plan::DescribeViews("model", parts)->geometry;
  };
  const auto suits = [](const auto& from, const auto& to) {
    return data::SuitsGets(**plan::MakePlan(from, to));
  };
  const auto long_pieces = pool({2, 16, 8, 128}, {16384, 1024, 128, 1});
  const auto short_pieces = pool({2, 16, 4, 128}, {8192, 512, 128, 1});
  // A page that is partly wanted has runs of 16 bytes.
  const auto split = pool({2, 16, 8, 16, 8}, {16384, 8, 2048, 128, 1});
  EXPECT_TRUE(suits(long_pieces, long_pieces));
  EXPECT_FALSE(suits(short_pieces, short_pieces));
  EXPECT_FALSE(suits(split, split));
  EXPECT_FALSE(suits(long_pieces,
                     pool({2, 16, 8, 128}, {16384, 1024, 128, 1}, "bfloat16")));
}

class Window : public testing::Test {
 protected:
  void Add(char name, int gets) {
    window.Add({std::vector<Get>(gets),
                [this, name](const Get&, GetWindow::Posted* posted) {
                  started += name;
                  if (at_once) return GetWindow::OnEnded(posted, {});
                  under_way.push_back(posted);
                },
                [this, name] { return name != unwanted; },
                [this, name](const absl::Status& status) {
                  ended += name + std::string(status.ok() ? "+" : "-");
                }});
  }

  void End(int gets, const absl::Status& status = {}) {
    for (; gets > 0; --gets) {
      GetWindow::Posted* posted = under_way.at(0);
      under_way.pop_front();
      GetWindow::OnEnded(posted, status);
    }
  }

  GetWindow window{2};
  std::deque<GetWindow::Posted*> under_way;
  std::string started;
  std::string ended;
  char unwanted = 0;
  bool at_once = false;
};

TEST_F(Window, IsBoundedAndFair) {
  Add('a', 6);
  Add('b', 2);
  EXPECT_EQ(started, "aa");
  End(7);
  EXPECT_EQ(started, "aaababaa");
  EXPECT_EQ(ended, "b+");
  End(1);
  EXPECT_EQ(ended, "b+a+");
  EXPECT_FALSE(window.busy());
}

TEST_F(Window, TakesGetsThatEndAtOnce) {
  at_once = true;
  Add('a', 100000);
  Add('b', 0);
  EXPECT_EQ(started.size(), 100000);
  EXPECT_EQ(ended, "a+b+");
}

TEST_F(Window, AnUnwantedBatchStartsNothingButWaits) {
  Add('a', 6);
  Add('b', 1);
  unwanted = 'a';
  End(1);
  EXPECT_EQ(ended, "");
  End(2);
  EXPECT_EQ(started, "aab");
  EXPECT_EQ(ended, "a-b+");
}

TEST_F(Window, AFailureStillWaitsForWhatIsUnderWay) {
  Add('a', 2);
  Add('b', 1);
  End(1, absl::UnavailableError("lost"));
  Add('c', 1);
  EXPECT_EQ(ended, "b-c-");
  End(1);
  EXPECT_EQ(started, "aa");
  EXPECT_EQ(ended, "b-c-a-");
}

TEST_F(Window, LosingTheSessionEndsNoGet) {
  Add('a', 3);
  window.Fail(absl::UnavailableError("lost"));
  End(1);
  EXPECT_EQ(ended, "");
  End(1);
  EXPECT_EQ(ended, "a-");
}

}  // namespace
}  // namespace kvferry
